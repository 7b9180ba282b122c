"""Finds the line that stores into a pinned source while a copy may be reading it (M6).

Such a store makes no call. So a thread is traced, line by line, from one call to its next, while
the program has a way to make one. That is slow, so a run does only so much of it.
"""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from npusim.acl.python.turns.frames import KINDS, Kind, users_stack
from npusim.acl.sources import SourceWatch
from npusim.engine.thread_driver import ThreadDriver
from npusim.runtime.allocator import Allocation
from npusim.runtime.region import Array
from npusim.trace.stacks import Stack

_LINES = 10_000
# What else costs as much as tracing a line.
_LINES_FOR_A_START = 100
_BYTES_FOR_A_LINE = 1 << 16


class Stores:
    def __init__(self, sources: SourceWatch, driver: ThreadDriver) -> None:
        self._sources = sources
        self._driver = driver
        self._views: weakref.WeakValueDictionary[Allocation, Array] = weakref.WeakValueDictionary()
        self._lines_left = _LINES
        self._line: Stack | None = None
        """The latest to have begun."""
        sources.on_watch = self._resume

    def viewed(self, allocation: Allocation, view: Array) -> None:
        self._views.setdefault(allocation, view)

    def close(self) -> None:
        self._lines_left, self._driver.on_leave = 0, None
        self._stop()

    def _resume(self) -> None:
        if self._lines_left > 0:
            self._driver.on_leave = self._start

    def _start(self) -> None:
        watched = self._sources.allocations_in_view()
        if not watched or self._lines_left <= 0:
            self._driver.on_leave = None
            return
        if sys.gettrace() is not None:  # a debugger's, or coverage's
            return
        frames = _users_frames(sys._getframe())
        has_a_view = any(allocation in self._views for allocation in watched)
        if has_a_view or (frames and "ctypes" in frames[0].f_globals):
            self._lines_left -= _LINES_FOR_A_START
            self._line = users_stack(frames[0]) if frames else None
            for frame in frames:
                frame.f_trace = self._on_line
            sys.settrace(self._on_call)

    def _stop(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        kind = KINDS[frame.f_code.co_filename]
        if kind is Kind.DRIVER and frame.f_code.co_name in ("enter", "_seat_in_engine"):
            self._look()
            self._stop()
        return self._on_line if kind is Kind.USER else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> None:
        if sys.gettrace() == self._on_call:
            self._look()
            self._line = users_stack(frame.f_back if event == "return" else frame)
            self._lines_left -= 1
            if self._lines_left <= 0:
                self._stop()

    def _look(self) -> None:
        if self._line is not None:
            self._lines_left -= self._sources.after_line(self._line) // _BYTES_FOR_A_LINE


def _users_frames(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        if KINDS[frame.f_code.co_filename] is Kind.USER:
            frames.append(frame)
        frame = frame.f_back
    return frames
