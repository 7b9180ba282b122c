"""The points at which a fault can strike, and what it can do there. No fault plan is known here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from npusim.runtime.call import Call
    from npusim.runtime.task import Task


class FaultHooks(Protocol):
    def call_begins(self, call: Call) -> None:
        """Raise `call.error(...)` to fail the call before it has any effect."""

    def task_queued(self, task: Task) -> None:
        """Set `task.point` to be told when the task starts."""


class TaskPoint:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.at_start: list[Callable[[], None]] = []
        self.at_finish: list[Callable[[], None]] = []
        self.factor = 1.0
        self.noticed: int | None = None
        """Pins when the host learns of the task's failure: a delay, or WHEN_ASKED."""

    def start(self) -> None:
        for strike in self.at_start:
            strike()

    def duration(self, nominal: int) -> int:
        return round(nominal * self.factor)

    def finish(self) -> None:
        for strike in self.at_finish:
            strike()
