"""Looks at a thread that has long made no call, so that work is not taken for a spin."""

from __future__ import annotations

import gc
import time
from collections import deque
from sys import _current_frames
from types import FrameType

from npusim.acl.python.turns.frames import KINDS, Kind, users_stack
from npusim.acl.python.turns.loops import innermost_loop, outwards
from npusim.engine.grace import Activity
from npusim.engine.thread import Thread
from npusim.engine.thread_driver import ThreadDriver
from npusim.trace.stacks import Stack

_LOOKS_KEPT = 4
_DEBUGGERS = ("bdb.py", "pydevd.py")


class Onlooker:
    def __init__(self, driver: ThreadDriver, collects_garbage: bool) -> None:
        self._driver = driver
        self._collects_garbage = collects_garbage
        self._cpu_seconds: dict[Thread, deque[float]] = {}

    def stack_of(self, thread: Thread) -> Stack:
        return users_stack(self._frame(thread))

    def activity(self, thread: Thread) -> Activity:
        frames = list(outwards(self._frame(thread)))
        files = [frame.f_code.co_filename for frame in frames]
        kinds = [KINDS[file] for file in files]
        before_the_users = kinds[: kinds.index(Kind.USER)] if Kind.USER in kinds else kinds
        if Kind.IMPORT in before_the_users or any(file.endswith(_DEBUGGERS) for file in files):
            return "works"
        if not self._has_computed(thread):
            return "unknown"
        if self._collects_garbage:
            gc.enable()  # the collections that calls bring about are not coming
        loop = innermost_loop(frames)
        # A loop that holds the thread's last call is busy between two calls.
        if loop is None or loop.is_bounded or loop.holds(thread.owner.stack.innermost):
            return "works"
        return "spins" if loop.is_spin else "unknown"

    def _ident(self, thread: Thread) -> int:
        return next(ident for ident, s in list(self._driver.seated.items()) if s.thread is thread)

    def _frame(self, thread: Thread) -> FrameType | None:
        return _current_frames().get(self._ident(thread))

    def _has_computed(self, thread: Thread) -> bool:
        """In the last few looks: on a busy machine it may well miss one."""
        if not hasattr(time, "pthread_getcpuclockid"):
            return True
        seconds = time.clock_gettime(time.pthread_getcpuclockid(self._ident(thread)))
        looks = self._cpu_seconds.setdefault(thread, deque([0.0], maxlen=_LOOKS_KEPT))
        looks.append(seconds)
        return seconds - looks[0] > self._driver.watch.grace / 200
