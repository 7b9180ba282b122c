"""A real thread's place in a run: where it sleeps until its turn, and how it is made to leave."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import signal
from collections.abc import Callable, Iterator

from npusim.engine.endings import RunOver
from npusim.engine.thread import Thread


def held_lock() -> _thread.LockType:
    """From `_thread`, since a front end may have replaced what `threading` offers."""
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


def ring(bell: _thread.LockType) -> None:
    """Wake whoever sleeps on a held lock. Twice is the same as once."""
    with contextlib.suppress(RuntimeError):
        bell.release()


def sleep_on(bell: _thread.LockType) -> None:
    """For the process's main thread. It would not notice a signal that came just before."""
    while not bell.acquire(timeout=0.05):
        pass


class _Taken(BaseException):
    pass


class Seat:
    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self.ident = 0
        """The real thread's, once that has begun."""
        self.native_id = 0
        self.turn = held_lock()
        self.gone = held_lock()
        """Rung when the real thread has ended, or is parked for ever."""
        self.outside = False
        """It runs the program's own code, and so neither waits for the turn nor uses the engine."""
        self.left_after_the_end = False
        self.calls_after_the_end = 0
        self.hears_signals = False

    def evict(self) -> None:
        """Raise `RunOver` in the program's own code."""
        if self.hears_signals:
            signal.pthread_kill(self.ident, signal.SIGURG)  # which ends a system call too
        else:
            self.evict_at_next_instruction()

    def evict_at_next_instruction(self) -> None:
        # Until some thread takes such an exception, Python 3.11 hangs every traced one at its next
        # call. A thread that is blocked on I/O never does, so the caller takes one of its own.
        raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
        with contextlib.suppress(_Taken):
            raise_in(ctypes.c_ulong(self.ident), ctypes.py_object(RunOver))
            raise_in(ctypes.c_ulong(_thread.get_ident()), ctypes.py_object(_Taken))
            while True:
                pass

    @contextlib.contextmanager
    def hearing_signals(self, is_over: Callable[[], bool]) -> Iterator[None]:
        """Only the process's main thread can. SIGURG, as nothing is harmed by a stray one."""

        def leave(number: int, frame: object) -> None:
            if self.outside and is_over() and not self.left_after_the_end:
                raise RunOver

        try:
            before = signal.signal(signal.SIGURG, leave)
        except (ValueError, AttributeError):
            yield
            return
        self.hears_signals = True
        try:
            yield
        finally:
            self.hears_signals = False
            signal.signal(signal.SIGURG, signal.SIG_DFL if before is None else before)
