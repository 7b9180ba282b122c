"""`npusim explain`: what a code or a name means, and what to do about it."""

from typing import Annotated

import typer

from npusim.support.bad_input import BadInput, fold
from npusim.views.explanation import show_explanation
from npusim.views.terminal import Terminal


def explain(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A code (507035), a finding, a verdict, or a name from the list."
        ),
    ],
) -> None:
    """Say what a return code, a finding or a verdict means, or show a built-in scenario or plan."""
    try:
        show_explanation(Terminal.stdout(), name)
    except BadInput:
        from npusim.learn.lesson import lessons

        for lesson in lessons():
            if fold(lesson.name) == fold(name):
                raise BadInput(f"that is a lesson: `npusim learn {lesson.name}` shows it") from None
        raise
