"""Observes a Python thread that has long made no call, for the grace (engine/grace.py).

A sample of its state is where each frame is, and what the variables in reach hold. The state of
compiled code can't be seen, so a thread that is inside such code always counts as changed.
"""

from __future__ import annotations

import ctypes
import dis
import functools
import gc
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Hashable, Iterator
from sys import _current_frames
from types import CodeType, FrameType
from typing import Any

from npusim.acl.python.turns.frames import KINDS, Kind, users_stack
from npusim.engine.observer import Reading, read_own_thread, seconds_since_boot
from npusim.engine.thread import Thread
from npusim.engine.thread_driver import ThreadDriver
from npusim.trace.stacks import Stack

_DEBUGGERS = ("bdb", "pydevd")
_DEPTH = 3
_ITEMS = 16
_VALUES = 2_000
_instance_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)
"""Unlike `vars`, it calls no `__getattribute__` or property."""


class PythonObserver:
    def __init__(self, driver: ThreadDriver, collects_garbage: bool) -> None:
        self._driver = driver
        self._collects_garbage = collects_garbage
        self._run_began = seconds_since_boot()
        self._serials = itertools.count()

    def read(self, thread: Thread) -> Reading | None:
        debuggers = [vars(sys.modules[name]) for name in _DEBUGGERS if name in sys.modules]
        if any(f.f_globals is each for f in outwards(self._frame(thread)) for each in debuggers):
            return None
        seat = self._driver.seat_of(thread)
        return read_own_thread(seat.ident, seat.native_id, self._run_began)

    def sample(self, thread: Thread) -> Hashable | None:
        if self._collects_garbage:
            gc.enable()  # the collections that calls bring about are not coming
        frames = list(itertools.takewhile(_is_the_programs, outwards(self._frame(thread))))
        if not frames or frames[0].f_lasti not in _points_between_calls(frames[0].f_code):
            return "changed", next(self._serials)
        marks = (mark for frame in frames for mark in _frame_marks(frame))
        return hash(tuple(itertools.islice(marks, _VALUES)))

    def stack(self, thread: Thread) -> Stack:
        return users_stack(self._frame(thread))

    def _frame(self, thread: Thread) -> FrameType | None:
        return _current_frames().get(self._driver.seat_of(thread).ident)


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames of one thread of the program, or of one callback."""
    while frame is not None and KINDS[frame.f_code.co_filename] is not Kind.DRIVER:
        yield frame
        frame = frame.f_back


def _is_the_programs(frame: FrameType) -> bool:
    return KINDS[frame.f_code.co_filename] not in (Kind.OURS, Kind.REAL, Kind.TURNS)


@functools.lru_cache(maxsize=64)
def _points_between_calls(code: CodeType) -> frozenset[int]:
    """Where Python may switch threads with no compiled code, and no iterator, in progress."""
    instructions = list(dis.get_instructions(code))
    iterates = {each.offset for each in instructions if each.opname == "FOR_ITER"}
    return frozenset(
        each.offset
        for each in instructions
        if each.opname == "RESUME" or ("BACKWARD" in each.opname and each.argval not in iterates)
    )


def _frame_marks(frame: FrameType) -> Iterator[object]:
    yield frame.f_lasti
    names, values = frame.f_code.co_names, []
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        variables = frame.f_locals
        values = list(variables.values())
        # Before Python 3.13 the frame keeps this copy, which would delay the values' finalizers.
        if type(variables) is dict and frame.f_trace is None and sys.getrefcount(variables) == 3:
            variables.clear()
    for value in values + [frame.f_globals.get(name) for name in names]:
        yield from _marks(value, names, _DEPTH)


def _marks(value: Any, names: tuple[str, ...], depth: int) -> Iterator[object]:
    """It runs none of the program's code. Of an object's dict, only `names` are followed."""
    kind = type(value)
    yield hash(value) if kind in (int, float, str) else id(value)
    if not depth:
        return
    if kind in (list, tuple, set, deque, dict):
        yield len(value)
        parts = list(itertools.islice(value.values() if kind is dict else value, _ITEMS))
    elif kind.__dictoffset__:
        attributes = _instance_dict(value, None)
        parts = [attributes[name] for name in names if name in attributes]
    else:
        parts = gc.get_referents(value)[:_ITEMS] if hasattr(kind, "__slots__") else []
    for part in parts:
        yield from _marks(part, names, depth - 1)
