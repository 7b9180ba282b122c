"""Ctrl-C, SIGTERM and SIGHUP outside a command's work, as it starts up or ends: no traceback.

This is loaded before anything else, so it imports next to nothing.
"""

from __future__ import annotations

import os
import signal
import sys
from types import FrameType

from npusim.cli import exits

SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def heeded() -> list[int]:
    """All but those that we were told to ignore, as under nohup."""
    return [number for number in SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]


def hold_back() -> None:
    """Through an `exec`, until the new process has its `Ending`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)


def say_interrupted() -> None:
    try:
        print("interrupted", file=sys.stderr, flush=True)
    except (OSError, ValueError, RuntimeError):  # the signal may have come during a write
        pass


class Ending:
    """For a command that has the process to itself: a signal raises `KeyboardInterrupt`."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.is_over = False
        """Nothing is left to catch an exception."""

    def install(self) -> None:
        for number in heeded():
            signal.signal(number, self._handle)
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_first, self.signal = self.signal is None, self.signal or number
        # An import may turn the exception into another, or print it and go on.
        if is_first and not self.is_over and not _is_importing(frame):
            raise KeyboardInterrupt
        say_interrupted()
        try:
            sys.stdout.flush()
        finally:
            os._exit(exits.signalled(self.signal))


def _is_importing(frame: FrameType | None) -> bool:
    while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
