"""Turns a forgotten `await` into a finding, on our calls and on the program's own coroutines."""

import contextvars
import sys
import warnings
from typing import Any

from npusim.runtime.process import Process
from npusim.trace.stacks import Stack

running: contextvars.ContextVar[Process | None] = contextvars.ContextVar("npusim", default=None)


def report_unawaited(process: Process, name: str, stack: Stack) -> None:
    process.report(
        "missing_await",
        "error",
        f"`{name}` was called but not awaited, so it did nothing",
        f"write `await {name}(...)`, in an `async def`; to go on meanwhile, use `rt.spawn`",
        (stack, "is not awaited"),
    )


def _dropped(coroutine: Any) -> None:
    process = running.get()
    if process is None:
        _warn(coroutine)
    elif process.scheduler.ending is None:
        frame = sys._getframe(1)
        ours = frame.f_globals.get("__name__", "").startswith("npusim.")
        current = process.scheduler.current
        stack = (
            current.owner.stack
            if ours and current
            else Stack.at(frame.f_code.co_filename, frame.f_lineno)
        )
        report_unawaited(process, coroutine.__name__, stack)


# Python calls this when a coroutine is dropped unawaited. Outside a run it warns as ever.
_warn = vars(warnings)["_warn_unawaited_coroutine"]
vars(warnings)["_warn_unawaited_coroutine"] = _dropped
