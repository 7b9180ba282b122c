"""The options of every command that runs a program, declared once."""

import functools
import gc
import inspect
from collections.abc import Callable
from typing import Any

import typer

from npusim.cli import options

OWN_PROCESS = "the command has the process to itself"


def _declared(
    context: typer.Context,
    target: options.Target,
    args: options.Arguments = None,
    plans: options.Plans = None,
    *,
    kernels: options.Kernels = None,
    models: options.Models = None,
    suppress: options.Suppress = None,
    devices: options.Devices = None,
    profile: options.Profile = None,
    max_tasks: options.MaxTasks = None,
    max_records: options.MaxRecords = None,
    max_polls: options.MaxPolls = None,
    grace: options.Grace = None,
) -> None:
    """Only its signature is used. A command's own options go in at the star."""


def takes_program(command: Callable[..., None]) -> Callable[..., None]:
    """The command's first parameter is a `Program`, which these options describe."""
    shared = inspect.signature(_declared).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def with_program(context: typer.Context, **given: Any) -> None:
        from npusim.cli.program import Program

        if context.obj == OWN_PROCESS:
            # Or Python goes over all that is imported once more on its way out. No later than
            # this: a file that the program leaves open is flushed only when it is collected.
            gc.freeze()
        described = {name: given.pop(name) for name in shared if name in given}
        command(Program(**described, owns_process=context.obj == OWN_PROCESS), **given)

    parameters = [*shared.values()]
    parameters[4:4] = [each.replace(kind=each.KEYWORD_ONLY) for each in own]
    with_program.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_program.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_program
