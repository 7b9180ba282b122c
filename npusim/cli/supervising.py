"""Lets `npusim run` outlive a script that crashes the interpreter, so that it can report that."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable

from npusim.cli import exits
from npusim.cli.signals import SIGNALS, heeded
from npusim.support.forking import Child, Died


def supervised(command: Callable[[], int]) -> int:
    """The command goes on in a fork, to its ordinary exit. Raises `Died` if it gets to none."""
    with Child() as child:
        if child.start():
            try:
                return command()
            finally:
                child.answer(None)

        def pass_on(number: int, frame: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, number)

        before = {number: signal.signal(number, pass_on) for number in heeded()}
        try:
            _, status = child.wait()
        except Died as death:
            if death.status not in map(exits.signalled, SIGNALS):
                raise
            status = death.status  # it left at once at a signal, which is no crash
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    return status if status >= 0 else exits.signalled(-status)
