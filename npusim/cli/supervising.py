"""Lets `npusim run` outlive a script that crashes the interpreter, so that it can report that."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable

from npusim.cli import exits
from npusim.support.forking import Child

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP")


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

        for name in _PASSED_ON:
            signal.signal(getattr(signal, name), pass_on)
        _, status = child.wait()
    return status if status >= 0 else exits.signalled(-status)
