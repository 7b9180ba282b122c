"""Ctrl-C, SIGTERM and SIGHUP ask the work to stop, so that its outputs can still be finished."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import trio
import typer

from npusim.cli import exits
from npusim.cli.signals import heeded, say_interrupted

GRACE_SECONDS = 1.0


class Interrupts:
    """Goes around a command's outputs, with `stopping` around the work inside.

    A signal before the work abandons the outputs; one during or after it lets them be finished.
    Either way, leaving the block then exits with the signal's status.
    """

    def __init__(self) -> None:
        self._signal: int | None = None
        self._deadline = 0.0
        self._main = threading.main_thread().ident or 0
        """Read now: during a pyACL run, `threading` gives emulated ids."""
        self._stop: Callable[[], None] | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in heeded():
                self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self._signal is None:
            return
        # Before the work, an import may have turned our exception into another.
        if self._stop is None or kind is KeyboardInterrupt:
            say_interrupted()
        elif kind is not None:
            return
        raise typer.Exit(exits.signalled(self._signal))

    @contextlib.contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        """A signal calls `stop`. Work that goes on regardless gets a `KeyboardInterrupt`.

        A run stops at the program's next call, and a busy loop or a real sleep makes none.
        """
        self._stop = stop
        done = threading.Event()
        insisting = threading.Thread(target=self._insist, args=(done,), daemon=True)
        insisting.start()
        try:
            yield
        except KeyboardInterrupt:
            self._signal = self._signal or signal.SIGINT
        finally:
            self._deadline = time.monotonic() + GRACE_SECONDS
            done.set()
            insisting.join()

    def _handle(self, number: int, frame: object) -> None:
        first, self._signal = self._signal is None, self._signal or number
        if self._stop is None:
            raise KeyboardInterrupt
        if first:
            self._deadline = time.monotonic() + GRACE_SECONDS
            self._stop()
        elif time.monotonic() > self._deadline and not _inside_trio_itself():
            self._deadline = time.monotonic() + GRACE_SECONDS
            raise KeyboardInterrupt

    def _insist(self, done: threading.Event) -> None:
        while not done.wait(GRACE_SECONDS / 4):
            if self._signal is None or time.monotonic() < self._deadline:
                continue
            if hasattr(signal, "pthread_kill"):  # only this wakes the main thread from a sleep
                signal.pthread_kill(self._main, self._signal)
            else:
                signal.raise_signal(self._signal)


def _inside_trio_itself() -> bool:
    return trio.lowlevel.in_trio_run() and trio.lowlevel.currently_ki_protected()
