"""A kernel or the host reads memory that nothing has written. Copies only pass the state on."""

from __future__ import annotations

import numpy as np

from npusim.checks.shadow import Shadow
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
        self._excused: set[int] = set()
        self._causes: dict[int, list[object]] = {}

    def write(self, access: Access) -> None:
        if self._marks.get(access.buffer) is not _WRITTEN:
            self._shadow.set(access, _WRITTEN)
        if access.lease is not None:
            self._shadow.set(access.lease, _WRITTEN)
        elif self._leases:  # the pool itself is written, behind its blocks' backs
            for lease in self._leases.get(access.buffer, {}).values():
                if lease.low < access.high and access.low < lease.high:
                    self._shadow.set(lease, _WRITTEN)

    def copy(self, record: Record, source: Access, target: Access) -> None:
        origin = source.lease or source
        marks = self._shadow.get(origin)
        if marks is _WRITTEN or source.buffer in self._excused or np.all(marks):
            self.write(target)
            return
        self._shadow.set(target.lease or target, marks if isinstance(marks, int) else marks.copy())
        copied = source, Site(record.file, record.line, f"copies it from {origin.block.label}")
        self._copied_from[target.buffer] = self._copied_from.get(source.buffer, copied)

    def read(self, record: Record, access: Access) -> None:
        marks = self._shadow.get(access.lease or access)
        if marks is _WRITTEN or np.all(marks):
            return
        source, copy = self._copied_from.get(access.buffer, (access, None))
        if access.buffer in self._excused or source.buffer in self._excused:
            return
        # Half-filled buffers are common, and we can't see which bytes a kernel really uses.
        severity: Severity = "warning" if np.any(marks) else "error"
        block = (source.lease or source).block
        part = "part of which" if severity == "warning" else "which"
        label = (access.lease or access).block.label
        message = f"{who(record)} reads {label}, {part} nothing has written"
        made = Site(*block.made, f"allocates {block.label}, uninitialized")
        sites = site_of(record, access), *filter(None, [copy]), made
        cause = record.file, record.line, block.made
        self._recorder.report(
            Finding("uninitialized_read", severity, message, sites, _fix(access)), cause
        )
        for buffer in (access.buffer, source.buffer):
            if cause not in self._causes.setdefault(buffer, []):
                self._causes[buffer].append(cause)

    def excuse(self, buffer: int) -> None:
        """Another finding explains what this buffer holds: one cause gives one finding."""
        self._excused.add(buffer)
        for cause in self._causes.pop(buffer, ()):
            self._recorder.retract("uninitialized_read", cause)

    def lend(self, access: Access) -> None:
        assert access.lease is not None
        leases = self._leases.setdefault(access.buffer, {})
        leases[access.address] = access.lease
        self._lent.setdefault(access.buffer, []).append(access.lease.buffer)

    def forget(self, buffer: int) -> None:
        self._leases.pop(buffer, None)
        for lease in self._lent.pop(buffer, ()):
            self._shadow.forget(lease)
        self._shadow.forget(buffer)
        self._copied_from.pop(buffer, None)


def _fix(access: Access) -> str:
    fix = "fresh memory holds junk: fill it first (`stream.memset`, a copy or a kernel)"
    if access.mode == "update":
        return fix + "; if the kernel only writes, declare the part that it writes as `Out`"
    return fix + ", or read only the part that was written"
