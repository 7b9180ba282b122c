"""`--check FILE.py`: the file's `check(outcome)`, which can be sent to workers."""

from __future__ import annotations

import inspect

from npusim.cli.program import Program
from npusim.session.outcome import Outcome
from npusim.support.bad_input import BadInput


class CheckFile:
    def __init__(self, path: str) -> None:
        from npusim.acl.standins.python_file import PythonFile  # every `run` imports this file

        self._file = PythonFile(path)
        try:
            check = self._file.names["check"]
            inspect.signature(check).bind(None)
        except (KeyError, TypeError, ValueError):
            raise BadInput(f"{path}: no `def check(outcome)` in it") from None
        if inspect.iscoroutinefunction(check):
            raise BadInput(f"{path}: `check` must be a plain `def`")

    def __call__(self, outcome: Outcome) -> object:
        """Loaded afresh, so that a verdict doesn't depend on which runs a worker has had."""
        return self._file.fresh_names()["check"](outcome)


def check_of(program: Program, paths: list[str] | None) -> CheckFile | None:
    if not paths:
        return None
    if paths[1:]:
        raise BadInput("give one --check; its `check` can call the others")
    program.repeat_file("--check", paths[0])
    return CheckFile(paths[0])
