"""A launch that is just like an earlier one, kept as the little that its two records would add.

Most tasks of a long run are these. Their records are made only if somebody asks for them.
"""

from __future__ import annotations

from typing import Any

import attrs

from npusim.trace.codes import Code
from npusim.trace.records import Access, CallRecord, Record, TaskRecord
from npusim.trace.stacks import Stack

LAUNCH = "aclrtLaunchKernel"
_SUCCESS = Code.SUCCESS


@attrs.define(eq=False)
class Routine:
    """What the launches have in common: one kernel, on the same buffers and stream."""

    name: str
    accesses: tuple[Access, ...]
    detail: dict[str, Any]
    device: int
    stream: int
    actor: Any = None
    """The checks' own shortcut to that stream."""


class Repeat:
    """It has no `__init__`, as Python takes longer to reach one than to fill it in."""

    __slots__ = (
        "_clock",
        "call_end",
        "call_seq",
        "call_start",
        "caller",
        "ended",
        "id",
        "made",
        "routine",
        "seq",
        "stack",
        "started",
        "thread",
    )

    routine: Routine
    id: int
    thread: int
    stack: Stack
    # When its call began and returned, and that call's number and clock.
    call_start: int
    call_end: int
    call_seq: int
    caller: Any
    # The same for the task. Its number is 0 until it is done.
    started: int | None
    ended: int
    seq: int
    _clock: Any
    made: CallRecord | TaskRecord | None
    """The later of its records that have been made."""

    @property
    def call(self) -> CallRecord:
        if isinstance(made := self.made, TaskRecord):
            return made.queued_by
        if made is None:
            routine = self.routine
            made = self.made = CallRecord(
                LAUNCH,
                self.call_end,
                self.thread,
                routine.device,
                routine.stream,
                self.id,
                self.stack,
                self.call_start,
                _SUCCESS,
                routine.detail,
            )
            made.seq, made._clock = self.call_seq, self.caller
        return made

    @property
    def record(self) -> TaskRecord:
        """Only once it is done."""
        if not isinstance(made := self.made, TaskRecord):
            routine, call = self.routine, made or self.call
            made = self.made = TaskRecord(
                routine.name,
                self.ended,
                call.thread,
                call.device,
                call.stream,
                self.id,
                call.stack,
                "kernel",
                "done",
                call,
                self.started or 0,
                (),
                routine.accesses,
            )
            made.seq, made._clock = self.seq, self._clock
        return made


def record_of(item: Record | Repeat) -> Record:
    return item.record if isinstance(item, Repeat) else item
