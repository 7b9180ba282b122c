"""Catches a pinned source that is changed under an unfinished copy, however it was written (M6).

A store through a real pointer leaves no record. So the bytes are kept from when the copy is queued
until some thread has waited for it: any change before then is a race, whoever made it.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from npusim.checks.order import is_ordered
from npusim.runtime.copies import Copy
from npusim.runtime.process import Process
from npusim.runtime.region import Array, BadAddress
from npusim.runtime.stream import Stream
from npusim.runtime.task import Task
from npusim.trace.findings import place
from npusim.trace.records import CallbackRecord, CallRecord, Record

# The latest source of each stream is also looked at in every call, to narrow down the lines.
_SMALL_BYTES = 1 << 18
_FEW_STREAMS = 4


class _Source:
    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self.kept: Array | None = copy.src.read().copy()
        self.intact_at = copy.call.file, copy.call.line
        copy.src.allocation.watchers[self] = None

    def wake(self) -> None:
        """The runtime has written there or freed it, which the other checks see."""
        self.kept = None

    def has_changed(self) -> bool:
        try:
            return self.kept is not None and not np.array_equal(self.kept, self.copy.src.read())
        except BadAddress:
            return False


class SourceWatch:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._sources: dict[Stream, deque[_Source]] = {}
        self._is_subscribed = False
        process.on_task.append(self._queued)

    def _queued(self, task: Task) -> None:
        if not isinstance(task, Copy) or task.src.device is not None or not task.src.nbytes:
            return
        try:
            source = _Source(task)
        except BadAddress:
            return
        self._sources.setdefault(task.stream, deque()).append(source)
        if not self._is_subscribed:
            self._is_subscribed = True
            self._process.recorder.subscribe(self._look)

    def _look(self, record: Record) -> None:
        if not self._sources or not isinstance(record, CallRecord | CallbackRecord):
            return
        if record.links or getattr(record, "code", None):
            for stream, sources in list(self._sources.items()):
                while (
                    sources and sources[0].copy.seq and is_ordered(sources[0].copy.record, record)
                ):
                    self._compare(source := sources.popleft(), record)
                    source.copy.src.allocation.watchers.pop(source, None)
                if not sources:
                    del self._sources[stream]
        if len(self._sources) <= _FEW_STREAMS:
            for sources in self._sources.values():
                if sources[-1].copy.src.nbytes <= _SMALL_BYTES:
                    self._compare(sources[-1], record)

    def _compare(self, source: _Source, record: Record) -> None:
        copy, here = source.copy, (record.file, record.line)
        if copy.state in ("skipped", "aborted") or not source.has_changed():
            source.intact_at = here if record.thread == copy.call.thread else source.intact_at
            return
        source.kept = None
        queued, label = (copy.call.file, copy.call.line), copy.src.allocation.label
        self._process.report(
            "race",
            "error",
            f"the host changes {label} while a copy may still be reading it",
            f"before refilling {label}, synchronize {copy.stream.label} or an event recorded on it. "
            "A copy uses pinned memory when it runs, not when it is queued (M6)",
            (queued, f"reads it, on {copy.stream.label}"),
            (here, f"finds it changed, through a pointer, since {place(source.intact_at)}"),
            cause=("changed", queued),
        )
