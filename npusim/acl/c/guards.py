"""Hears of the program's loads and stores where they can only be wrong (src/pinned.c).

While a copy may be writing pinned memory, and once that is freed, its pages are closed. A touch
then becomes a record, which the checks judge as they do any read or write by the host.

Small buffers share pages. So the program has all pinned memory several times over, side by side,
and neighbours are handed out in different views of it.
"""

from __future__ import annotations

import mmap
from collections import Counter
from typing import NamedTuple

import numpy as np

from npusim.acl.c.errands import Errands, whole_pages
from npusim.acl.c.memory import RemoteMemory
from npusim.acl.c.wire import Op
from npusim.acl.pointers import Pointers
from npusim.checks.order import is_ordered
from npusim.runtime.allocator import Allocation
from npusim.runtime.call import Call
from npusim.runtime.copies import Copy
from npusim.runtime.event import WaitEvent
from npusim.runtime.host import HostThread
from npusim.runtime.process import Process
from npusim.runtime.region import Region
from npusim.runtime.stream import Stream
from npusim.runtime.task import Task
from npusim.trace.records import CallbackRecord, CallRecord, HostRecord, Record
from npusim.trace.stacks import Stack

_PAGE = mmap.PAGESIZE
# Each guard costs two errands, and a look at every call while it stands.
_AT_ONCE = 8
_FOR_A_LINE = 64
_HELD_BY_THE_HOST = ("callback", "host_func", "wait_value", "wait_notify")


class _Guard(NamedTuple):
    pages: range
    """By the program's addresses."""
    buffer: Allocation
    shift: int
    """From the buffer's emulated addresses to the program's."""


class GuardedPointers(Pointers):
    def __init__(self, process: Process, memory: RemoteMemory, errands: Errands) -> None:
        self._process = process
        self._memory = memory
        self._errands = errands
        self._written: dict[Copy, _Guard] = {}
        self._freed: list[_Guard] = []
        self._is_subscribed = False
        self.start_afresh()

    def start_afresh(self) -> None:
        """For a process that is new, or has been restarted."""
        self._lift(0, 1 << 64)
        super().__init__(self._process, self._memory)
        end = self._pinned.start + self._memory.views * len(self._pinned)
        self._other_views = range(self._pinned.stop, end)
        self._handed_out = 0
        self._shifts: dict[int, tuple[Allocation, int]] = {}
        """Of the living pinned buffers, by their numbers."""
        self._gates: dict[Stream, Task] = {}
        """Each stream's last task that the host may hold up, and so safely come before."""
        self._waits: dict[Stream, Task] = {}
        """Each stream's last wait for other streams, which may lead to one of their gates."""
        self._guarded_at = Counter[Stack]()

    def add(self, allocation: Allocation) -> int:
        pointer = super().add(allocation)
        if allocation.space.device is not None:
            return pointer
        if not self._is_subscribed:
            self._is_subscribed = True
            self._process.recorder.subscribe(self._see)
            self._process.on_task.append(self._queued)
            for device in self._process.devices:
                for stream in device.all_streams():
                    for task in stream.queue:
                        self._queued(task)
        pointer += self._handed_out % self._memory.views * len(self._pinned)
        self._handed_out += 1
        self._shifts[allocation.id] = allocation, pointer - allocation.address
        self._lift(pointer, pointer + allocation.end - allocation.address)
        return pointer

    def find(self, pointer: int) -> tuple[Allocation, int] | None:
        if pointer in self._other_views:
            pointer = self._pinned.start + (pointer - self._pinned.start) % len(self._pinned)
        return Pointers.find(self, pointer)

    def is_emulated(self, pointer: int) -> bool:
        return pointer in self._other_views or super().is_emulated(pointer)

    def touched(self, host: HostThread, pointer: int, is_store: int) -> None:
        for guard in self._lift(pointer, pointer + 1)[:1]:
            buffer, address = guard.buffer, pointer - guard.shift
            if buffer.address <= address < buffer.address + buffer.size:
                byte = Region(buffer, address, np.dtype(np.uint8), (1,))
                name = "write" if is_store else "read"
                with Call(host, name, changes=False, form=HostRecord, cost=0) as call:
                    call.record.accesses = (byte.access("write" if is_store else "read"),)

    def _queued(self, task: Task) -> None:
        if type(task) is Copy:
            if task.dst.allocation.id in self._shifts and task.dst.is_contiguous:
                self._guard_destination(task)
        elif task.kind in _HELD_BY_THE_HOST or _may_await_a_later_record(task):
            self._gates[task.stream] = task
        elif task.waits:
            self._waits[task.stream] = task

    def _guard_destination(self, copy: Copy) -> None:
        self._gates, self._waits = _unfinished(self._gates), _unfinished(self._waits)
        is_held = copy.stream in self._gates or (self._gates and copy.stream in self._waits)
        if is_held or len(self._written) >= _AT_ONCE:
            return
        low, stack = copy.dst.low, copy.call.stack
        buffer, shift = self._shifts[copy.dst.allocation.id]
        if guard := self._close(buffer, shift, low, low + copy.src.nbytes, stack):
            self._written[copy] = guard

    def _see(self, record: Record) -> None:
        if self._written and isinstance(record, CallRecord | CallbackRecord):
            for copy, guard in list(self._written.items()):
                if guard.buffer.death is not None or _is_over(copy, record):
                    self._lift(guard.pages.start, guard.pages.stop)
        if record.name.startswith("aclrtFreeHost") and isinstance(record, CallRecord):
            known = self._shifts.get((record.detail or {}).get("buffer", 0))
            if known is not None and known[0].death is not None:
                self._guard_freed(*self._shifts.pop(known[0].id), record.stack)

    def _guard_freed(self, buffer: Allocation, shift: int, stack: Stack) -> None:
        if guard := self._close(buffer, shift, buffer.address, buffer.address + buffer.size, stack):
            self._freed.append(guard)
        for old in self._freed[:-_AT_ONCE]:
            self._lift(old.pages.start, old.pages.stop)

    def _close(
        self, buffer: Allocation, shift: int, low: int, high: int, stack: Stack
    ) -> _Guard | None:
        """Only the pages on which nothing else is the program's to use."""
        end = buffer.address + buffer.size
        if self._guarded_at[stack] >= _FOR_A_LINE or not buffer.address <= low < high <= end:
            return None
        first, stop = low - low % _PAGE, whole_pages(high)
        if low > max(first, buffer.address) or self._is_shared(first, buffer, shift):
            first += _PAGE
        if high < min(stop, end) or self._is_shared(stop - _PAGE, buffer, shift):
            stop -= _PAGE
        pages = range(first + shift, stop + shift)
        if not pages or self._guards_over(pages.start, pages.stop):
            return None
        self._guarded_at[stack] += 1
        is_closed = self._errands.ask(Op.CLOSE, pages.start, len(pages)).words[0]
        return _Guard(pages, buffer, shift) if is_closed else None

    def _is_shared(self, page: int, buffer: Allocation, shift: int) -> bool:
        return any(
            span.owner is not buffer and self._shifts.get(span.owner.id) == (span.owner, shift)
            for span in self._allocations.overlapping(page, page + _PAGE)
        )

    def _guards_over(self, low: int, high: int) -> list[_Guard]:
        guards = (*self._written.values(), *self._freed)
        return [each for each in guards if each.pages.start < high and low < each.pages.stop]

    def _lift(self, low: int, high: int) -> list[_Guard]:
        if lifted := self._guards_over(low, high):
            self._written = {
                copy: each for copy, each in self._written.items() if each not in lifted
            }
            self._freed = [each for each in self._freed if each not in lifted]
        for guard in lifted:
            self._errands.ask(Op.OPEN, guard.pages.start, len(guard.pages))
        return lifted


def _unfinished(tasks: dict[Stream, Task]) -> dict[Stream, Task]:
    return {stream: task for stream, task in tasks.items() if not task.seq}


def _may_await_a_later_record(task: Task) -> bool:
    return isinstance(task, WaitEvent) and task.event.kind == "sync"


def _is_over(copy: Copy, record: Record) -> bool:
    """A thread knows that it is done, or it has come to a bad end."""
    if not copy.seq:
        return copy.state in ("skipped", "aborted")
    return copy.state != "done" or is_ordered(copy.record, record)
