"""What a call that queues work gives back."""

from __future__ import annotations

from npusim.api.door import Door
from npusim.runtime import task
from npusim.trace.records import TaskState


class Task:
    """A queued task. A program on hardware can't see `state`; it is for tests and lessons."""

    __slots__ = ("_door", "_it")

    def __init__(self, door: Door, it: task.Task) -> None:
        self._door = door
        self._it = it

    @property
    def id(self) -> int:
        return self._it.id

    @property
    def state(self) -> TaskState:
        if not self._it.seq:
            self._door.observe()
        it = self._it
        return "failed" if it.has_failed and it.state == "done" else it.state

    def __repr__(self) -> str:
        return f"<task {self.id} of {self._it.stream.label}: {self._it.label}, {self._it.state}>"
