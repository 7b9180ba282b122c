"""A kernel or the host reads memory that nothing has written. Copies only pass the state on."""

from __future__ import annotations

import numpy as np

from npusim.checks.shadow import Marks, Shadow
from npusim.checks.wording import site_of, who
from npusim.trace.findings import Finding, Severity, Site
from npusim.trace.recorder import Recorder
from npusim.trace.records import Access, Record

_WRITTEN = 1


class Uninitialized:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._shadow = Shadow(np.uint8)
        self._marks = self._shadow.buffers
        self._copied_from: dict[int, tuple[Access, Site]] = {}
        self._lent: dict[int, list[int]] = {}
        self._leases: dict[int, dict[int, Access]] = {}
        self._once_lent = Shadow(np.uint8)
        """A pool's bytes that have been lent since the pool itself last wrote them."""
        self._second_hand: set[int] = set()
        self._excused: set[int] = set()
        self._causes: dict[int, list[object]] = {}

    def write(self, access: Access) -> None:
        if self._marks.get(access.buffer) is not _WRITTEN:
            self._shadow.set(access, _WRITTEN)
        if access.lease is not None:
            self._shadow.set(access.lease, _WRITTEN)
        elif access.buffer in self._leases:  # the pool itself is written, behind its blocks' backs
            self._once_lent.set(access, 0)
            for lease in self._leases[access.buffer].values():
                if lease.low < access.high and access.low < lease.high:
                    self._shadow.set(lease, _WRITTEN)

    def copy(self, record: Record, source: Access, target: Access) -> bool:
        """False if it passes on unwritten bytes."""
        origin = source.lease or source
        marks = self._shadow.get(origin)
        is_excused = source.buffer in self._excused or source.block.is_open
        if is_excused or _is_written(marks):
            self.write(target)
            return True
        marks = marks if isinstance(marks, int) else marks.copy()
        if target.buffer in self._leases and np.any(marks):
            self.write(target)  # for those who reach these bytes another way
        self._shadow.set(target.lease or target, marks)
        what = f"copies it from {origin.block.label}"
        copied = source, Site(record.stack, what, record.seq)
        self._copied_from[target.buffer] = self._copied_from.get(source.buffer, copied)
        return False

    def stays_written(self, access: Access) -> bool:
        """Until unwritten bytes are copied over it, or it becomes a pool."""
        return access.buffer not in self._leases and _is_written(self._shadow.get(access))

    def read(self, record: Record, access: Access) -> None:
        marks = self._shadow.get(access.lease or access)
        if _is_written(marks):
            return
        source, copy = self._copied_from.get(access.buffer, (access, None))
        if access.buffer in self._excused or source.buffer in self._excused or source.block.is_open:
            return
        block = (source.lease or source).block
        # Half-filled buffers are common, and we can't see which bytes a kernel really uses.
        is_partial = bool(np.any(marks))
        severity: Severity = "warning" if is_partial or self._pool_filled(source) else "error"
        label = (access.lease or access).block.label
        part = "part of which" if is_partial else "which"
        state = "nothing has written" + " since it was lent" * (source.lease is not None)
        if block is not (access.lease or access).block:
            state = f"is a copy of unwritten bytes of {block.label}"
        message = f"{who(record)} reads {label}, {part} {state}"
        made = Site(block.made, f"allocates {block.label}, uninitialized")
        sites = site_of(record, access), *filter(None, [copy]), made
        cause = record.stack, block.made
        self._recorder.report(
            Finding("uninitialized_read", severity, message, sites, _fix(access)), cause
        )
        for buffer in (access.buffer, source.buffer):
            if cause not in self._causes.setdefault(buffer, []):
                self._causes[buffer].append(cause)

    def _pool_filled(self, access: Access) -> bool:
        """A pool may hand out memory that it has filled itself, as `calloc` does."""
        if access.lease is None or not np.any(self._shadow.get(access)):
            return False
        is_second_hand = access.lease.buffer in self._second_hand
        return not (is_second_hand and np.all(self._once_lent.get(access)))

    def move(self, source: Access, target: Access) -> None:
        self._shadow.move(source, target)

    def excuse(self, buffer: int) -> None:
        """Another finding explains what this buffer holds: one cause gives one finding."""
        self._excused.add(buffer)
        for cause in self._causes.pop(buffer, ()):
            self._recorder.retract("uninitialized_read", cause)

    def lend(self, access: Access) -> None:
        assert access.lease is not None
        leases = self._leases.setdefault(access.buffer, {})
        leases[access.address] = access.lease
        if np.any(self._once_lent.get(access)):
            self._second_hand.add(access.lease.buffer)
        self._once_lent.set(access, 1)
        self._lent.setdefault(access.buffer, []).append(access.lease.buffer)

    def forget(self, buffer: int) -> None:
        self._leases.pop(buffer, None)
        for lease in self._lent.pop(buffer, ()):
            self._shadow.forget(lease)
            self._second_hand.discard(lease)
        self._once_lent.forget(buffer)
        self._shadow.forget(buffer)
        self._copied_from.pop(buffer, None)


def _is_written(marks: Marks) -> bool:
    # Counting is several times quicker than `all` on the small arrays that most are.
    return bool(marks) if isinstance(marks, int) else np.count_nonzero(marks) == marks.size


def _fix(access: Access) -> str:
    fix = "fresh memory holds junk: fill it first (`stream.memset`, a copy or a kernel)"
    if access.mode == "update":
        return fix + "; if the kernel only writes, declare the part that it writes as `Out`"
    return fix + ", or read only the part that was written"
