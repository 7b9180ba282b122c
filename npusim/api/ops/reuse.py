"""The right way to keep workspaces and plans from one launch to the next (O6, O9)."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Self

import attrs

from npusim.api.buffer import Buffer
from npusim.api.event import Event
from npusim.api.ops.handle import Handle
from npusim.api.ops.operator import Executor, Operator, check_stream
from npusim.api.runtime import Runtime
from npusim.api.stream import Stream, Task
from npusim.ops import executor as phases
from npusim.ops.declaration import BadArgument
from npusim.ops.managed import plan_within_memory
from npusim.ops.problem import Key, key_of, read_arguments
from npusim.runtime.errors import AclError
from npusim.support.bad_input import whole_number
from npusim.support.units import parse_size
from npusim.trace.codes import Code


@attrs.define(eq=False)
class _Block:
    buffer: Buffer
    stream: Stream
    """The last to use it."""
    is_lent: bool = False


class WorkspacePool:
    """Workspaces that are safe across streams.

    A stream reuses its own at no cost. It takes another stream's, behind an event, only when
    a new one would pass `limit` or memory has run out. `async with` closes the pool.
    """

    def __init__(self, rt: Runtime, limit: int | str | None = None) -> None:
        self.growths = 0
        """Allocations made."""
        self._rt = rt
        self._limit = None if limit is None else parse_size("limit", limit)
        self._blocks: list[_Block] = []
        self._handover: Event | None = None

    @property
    def nbytes(self) -> int:
        return sum(block.buffer.nbytes for block in self._blocks)

    @contextlib.contextmanager
    def borrow(self, stream: Stream, size: int) -> Iterator[Buffer | None]:
        """A workspace for what the block launches on `stream`; None for a size of 0."""
        if not size:
            yield None
            return
        block = self._reserve(stream, size)
        block.is_lent = True
        try:
            yield block.buffer
        finally:
            block.is_lent = False

    def _reserve(self, stream: Stream, size: int) -> _Block:
        ours = [block for block in self._blocks if block.stream == stream]
        fitting = [b for b in self._blocks if not b.is_lent and b.buffer.nbytes >= size]
        if own := [block for block in fitting if block.stream == stream]:
            return own[0]
        # Only streams of one context can be joined by the calling thread.
        others = [block for block in fitting if block.stream._it.context is stream._it.context]
        # An outgrown block may still be in use, so it stays. Doubling keeps those few.
        roomy = max(size, 2 * max((block.buffer.nbytes for block in ours), default=0))
        room = roomy if self._limit is None else self._limit - self.nbytes
        if size > room and others:
            return self._hand_over(others[0], stream)
        if size > room:
            why = f"{size:,} more bytes would pass the pool's limit of {self._limit:,}"
            raise AclError(Code.RT_MEMORY_ALLOCATION, "WorkspacePool.borrow", why)
        try:
            fits = 2 * roomy <= self._rt.mem_info()[0] if roomy > size else False
            buffer = self._rt.malloc(min(roomy, room) if fits else size, name="pooled workspace")
        except AclError as error:
            if error.code != Code.RT_MEMORY_ALLOCATION or not others:
                raise
            return self._hand_over(others[0], stream)
        self.growths += 1
        self._blocks.append(_Block(buffer, stream))
        return self._blocks[-1]

    def _hand_over(self, block: _Block, stream: Stream) -> _Block:
        if block.stream._it.death is None:
            self._handover = self._handover or self._rt.create_event("ex", "workspace handover")
            block.stream.record(self._handover)
            stream.wait(self._handover)
        block.stream = stream
        return block

    async def close(self) -> None:
        """Wait for the streams that used it, and free everything. Raises a stream's error."""
        blocks, self._blocks, errors = self._blocks, [], []
        for stream in dict.fromkeys(block.stream for block in blocks):
            try:
                if stream._it.death is None:
                    await stream.synchronize()
            except AclError as error:
                errors.append(error)
        with contextlib.ExitStack() as stack:  # which skips what a reset has released
            for resource in (*(block.buffer for block in blocks), self._handover):
                if resource is not None:
                    stack.enter_context(resource)
        self._handover = None
        if errors:
            raise errors[0]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class PlanCache:
    """Runs operators, and plans only once for each signature of shapes, types and settings.

    It keeps the `size` latest executors, and their workspaces. `async with` closes it.
    """

    def __init__(self, rt: Runtime, size: int = 128, handle: Handle | None = None) -> None:
        self.hits = self.misses = self.evictions = 0
        self._door = rt._door
        self._size = whole_number("size", size, 1)
        self._handle = handle
        self._pool = WorkspacePool(rt)
        self._executors: collections.OrderedDict[tuple[Operator, Key | None], Executor] = (
            collections.OrderedDict()
        )

    @property
    def growths(self) -> int:
        """How often a workspace had to be allocated."""
        return self._pool.growths

    def run(self, operator: Operator, stream: Stream, /, *args: Any, **keywords: Any) -> Task:
        """As `operator(stream, ...)`."""
        door, usage = self._door, f"cache.run(ops.{getattr(operator, 'name', 'add')}, stream, "
        host = door.enter()
        if not isinstance(operator, Operator):
            raise TypeError(f"expected an operator first: `{usage}...)`")
        check_stream(door, stream, f"{usage}...)")
        arguments = operator._bind(args, keywords, usage)
        try:
            key = key_of(
                operator._it, *read_arguments(operator._it, operator._regions(door, arguments))
            )
        except BadArgument:  # planning says why
            key = None
        if (executor := self._executors.get((operator, key))) is not None:
            self.hits += 1
            self._executors.move_to_end((operator, key))
            moved = {
                name: arguments[name]
                for name, region in executor._it.tensors.items()
                if not arguments[name]._region.starts_with(region)
            }
            executor._set_addresses(host, moved)
        else:
            self.misses += 1
            made = plan_within_memory(
                functools.partial(operator._plan, door, host, arguments, self._handle, None),
                functools.partial(self._pool._reserve, stream),
            )
            phases.make_repeatable(host, made)
            executor = self._executors[operator, key] = Executor(door, made, arguments)
            if len(self._executors) > self._size:
                self.evictions += 1
                self._executors.popitem(last=False)[1].destroy()
        with self._pool.borrow(stream, executor.workspace_size) as workspace:
            return executor.launch(workspace, stream)

    async def close(self) -> None:
        """Destroy its executors, and close its pool."""
        while self._executors:
            self._executors.popitem()[1].destroy()
        await self._pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
