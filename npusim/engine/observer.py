"""Asks the operating system what a thread is doing while it makes no call.

The wall clock can't say: on a busy machine a thread may spend most of it waiting for a processor.
So only two things count, the processor time that the thread used and the time that it slept.
"""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal, Protocol, TypeAlias

import attrs

from npusim.engine.thread import Thread

Children: TypeAlias = Literal["none", "working", "blocked"]
"""Blocked: all wait for a pipe, a lock or each other, and so perhaps for the program."""

# Fields of /proc/PID/stat, counted from the one after the command's name.
_STATE, _START_TIME = 0, 19
_MOST_BYTES = 1 << 16
_BLOCKED_IN = ("pipe", "futex", "do_wait")
"""Parts of the names of the kernel's functions in which such a process sleeps."""


@attrs.frozen
class Reading:
    seconds: float
    """Of processor time, so far."""
    process_seconds: float
    """The same for its whole process, in which a library may compute on threads of its own."""
    is_asleep: bool
    children: Children
    """The living processes that it has started during the run, with theirs. Only if it sleeps."""


class Observer(Protocol):
    """A front end's view of its real threads. Only the watchdog calls it, inside the engine."""

    def read(self, thread: Thread) -> Reading | None:
        """None while a debugger holds the thread."""

    def sample(self, thread: Thread) -> Hashable | None:
        """The state of a running thread, or None if there is no new sample.

        Two samples are equal only if the thread seems to have done nothing in between.
        """

    def stack(self, thread: Thread) -> Sequence[tuple[str, int]]:
        """Where in the program it is. Empty if that is not known."""


class NoObserver:
    """With it, no thread ever loses its turn."""

    def read(self, thread: Thread) -> Reading | None:
        return None

    def sample(self, thread: Thread) -> Hashable | None:
        return None

    def stack(self, thread: Thread) -> Sequence[tuple[str, int]]:
        return ()


def seconds_since_boot() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def read_own_thread(ident: int, native_id: int, run_began: float) -> Reading:
    """For a living thread of this process. `run_began` is from `seconds_since_boot`."""
    others = time.process_time() - time.thread_time()
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS, which has no /proc either
        return Reading(others, others, is_asleep=True, children="none")
    task = f"/proc/self/task/{native_id}"
    seconds = time.clock_gettime(time.pthread_getcpuclockid(ident))
    is_asleep = state_of(task) == "S"
    return Reading(
        seconds, others, is_asleep, children_of([task], run_began) if is_asleep else "none"
    )


def state_of(task: str) -> str:
    """Linux's letter: R runs or is ready to, S sleeps, and so on. Empty if the task is gone."""
    return fields[_STATE] if (fields := _stat(task)) else ""


def tasks_of(pid: int | str) -> list[str]:
    return glob.glob(f"/proc/{pid}/task/*")


def children_of(tasks: Iterable[str], run_began: float) -> Children:
    found: Children = "none"
    for task in tasks_of_children(tasks, run_began):
        if not is_blocked(task):
            return "working"
        found = "blocked"
    return found


def is_blocked(task: str) -> bool:
    place = text_of(f"{task}/wchan")
    return any(name in place for name in _BLOCKED_IN)


def tasks_of_children(tasks: Iterable[str], run_began: float) -> Iterator[str]:
    """The living threads of the processes that these have started during the run, and of theirs."""
    ticks = int(run_began * os.sysconf("SC_CLK_TCK"))
    pending = [pid for task in tasks for pid in _children(task)]
    while pending:
        for task in tasks_of(pending.pop()):
            fields = _stat(task)
            if fields and fields[_STATE] != "Z" and int(fields[_START_TIME]) >= ticks:
                yield task
                pending += _children(task)


def _children(task: str) -> list[str]:
    return text_of(f"{task}/children").split()


def _stat(task: str) -> list[str]:
    return text_of(f"{task}/stat").rpartition(")")[2].split()


def text_of(path: str) -> str:
    """In few system calls: after each, the caller waits for the GIL behind any spinning thread."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, _MOST_BYTES).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError:
        return ""
