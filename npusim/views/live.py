"""The log that a person watches: records as structlog events, rendered into aligned columns."""

from __future__ import annotations

import os
from collections import Counter
from typing import Any

import structlog
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from npusim.support.units import SECOND
from npusim.trace.findings import printable
from npusim.trace.records import (
    CallRecord,
    EndRecord,
    FaultRecord,
    FindingRecord,
    Record,
    TaskRecord,
)
from npusim.trace.stacks import place
from npusim.views.describe import describe, is_trouble
from npusim.views.folding import Folder
from npusim.views.summary import is_an_edge
from npusim.views.terminal import Terminal, counted, styled

MAX_ROWS = 500
MAX_TROUBLE_ROWS = 50
"""Shown after `MAX_ROWS`."""

_BULK = (CallRecord, TaskRecord)
_NAMING = ("thread_start", "aclrtCreateStream")
_SAME_TROUBLE = 3
_THREAD_WIDTH = 11
_SHORTEST_NAME = 6
_WHERE_WIDTH = 15


class LiveLog:
    """A subscriber. Lines of `file` are shown as bare numbers."""

    def __init__(self, terminal: Terminal, file: str) -> None:
        self._terminal = terminal
        self._file = file
        # Not `get_logger`: the program may configure structlog for itself.
        self._logger = structlog.BoundLogger(terminal, [self._render], {})
        self._folder = Folder()
        self._threads: dict[int | None, str] = {None: ""}
        self._streams: dict[tuple[int | None, int | None], str] = {}
        self._rows = 0
        self._hidden = 0
        self._troubles: Counter[tuple[object, ...]] = Counter()
        self._trouble_rows = 0

    def __call__(self, record: Record) -> None:
        if is_an_edge(record):
            return
        is_routine = isinstance(record, _BULK) and not record.code and record.name not in _NAMING
        if is_routine and self._rows > MAX_ROWS:  # the short way, for runs of a million tasks
            self._hidden += 1
            return
        if record.seq == 1 and not isinstance(record, FindingRecord | EndRecord):
            self._show_heading()
        if record.name in _NAMING:
            self._learn_name(record)
        if type(record) is EndRecord:
            self._finish()
        elif type(record) is FindingRecord:
            pass  # shown in full after the log
        elif self._rows >= MAX_ROWS:
            self._past_the_cap(record)
        elif not self._folder.absorbs(record):
            self._show_fold()
            self._show(record)

    def _show_heading(self) -> None:
        self._terminal.show(styled((os.path.basename(self._file), "bold")))
        self._logger.show(
            [styled(("what happened", "bold"))],
            time="modelled",
            thread="thread",
            where="dev/stream/task",
            line="line",
            style="bold",
        )

    def _learn_name(self, record: Record) -> None:
        if isinstance(record, CallRecord) and (name := (record.detail or {}).get("name")):
            if record.name == "thread_start":
                self._threads[record.thread] = str(name)
            elif record.stream is not None:
                self._streams[record.device, record.stream] = str(name)
        elif record.name == "aclrtCreateStream":  # an id can come again after `npusimReset`
            self._streams.pop((record.device, record.stream), None)

    def _past_the_cap(self, record: Record) -> None:
        if self._rows == MAX_ROWS:
            self._rows += 1
            self._note(f"{MAX_ROWS} rows shown: from here on, only faults and failures")
        if self._trouble_rows < MAX_TROUBLE_ROWS and is_trouble(record):
            # One failure in a loop must not crowd out the others.
            key = record.event, record.name, record.stack, getattr(record, "code", None)
            self._troubles[key] += 1
            if self._troubles[key] <= _SAME_TROUBLE:
                self._trouble_rows += 1
                self._show(record)
                return
        self._hidden += 1

    def _finish(self) -> None:
        self._show_fold()
        if self._hidden:
            self._note(f"{counted(self._hidden, 'record')} not shown; --log FILE.jsonl keeps all")

    def _note(self, text: str) -> None:
        self._terminal.show(styled((f"... {text}", "yellow")))

    def _show_fold(self) -> None:
        if (fold := self._folder.take()) is not None:
            what = f"... {', '.join(fold.names)} repeated {counted(fold.times, 'time')}"
            self._logger.show([styled((what, "dim"))], time=_clock(fold.last.time_ns))

    def _show(self, record: Record) -> None:
        self._rows += 1
        what = describe(record)
        if record.file and record.file != self._file:
            what[0] += styled((f" at {place(record.stack.innermost)}", "dim"))
        self._logger.show(
            what,
            time=_clock(record.time_ns),
            thread=self._actor(record),
            where=self._where(record),
            line=next((str(line) for file, line in record.stack if file == self._file), ""),
        )

    def _actor(self, record: Record) -> str:
        # A task's own `thread` is the one that queued it, not the one that acts now.
        if isinstance(record, TaskRecord | FaultRecord) and record.task is not None:
            return "(device)"
        return self._threads.get(record.thread, f"thread {record.thread}")

    def _where(self, record: Record) -> str:
        device = "" if record.device is None else f"d{record.device}"
        if record.stream is None:
            return device
        task = "" if record.task is None else f"/t{record.task}"
        name = self._streams.get((record.device, record.stream))
        room = max(_SHORTEST_NAME, _WHERE_WIDTH - len(f"{device}/{task}"))
        return f"{device}/{f's{record.stream}' if name is None else _clipped(name, room)}{task}"

    def _render(self, logger: Any, method: str, event: Any) -> tuple[tuple[Text, ...], Any]:
        """The structlog processor. It gives the arguments of `Terminal.show`."""
        thread = _clipped(event.get("thread", ""), _THREAD_WIDTH)
        where = event.get("where", "")
        style = event.get("style")
        head = styled(
            (f"{event['time']:>10}  ", style or "dim"),
            (set_cell_size(thread, _THREAD_WIDTH + 1), style or ""),
            (where + " " * (_WHERE_WIDTH - cell_len(where)), style or "cyan"),
            (f" {event.get('line', ''):>4}  ", style or "dim"),
        )
        return tuple(self._terminal.hanging(head, *event["event"], overhang=2)), {}


def _clock(ns: int) -> str:
    """In few units, so that the digits line up."""
    if ns < SECOND:
        return f"{ns // 1_000 / 1_000:.3f} ms"
    return f"{ns / SECOND:.6f}"[: max(8, len(str(ns // SECOND)))].rstrip(".") + " s"


def _clipped(name: str, width: int) -> str:
    name = printable(name)
    if cell_len(name) <= width:
        return name
    # Names such as "worker-12" differ only at the end.
    tail = name[len(name.rstrip("0123456789")) :][-3:]
    return set_cell_size(name, width - 2 - len(tail)) + ".." + tail
