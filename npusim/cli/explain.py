"""`npusim explain`: what a return code means, and what to do about it."""

from typing import Annotated

import typer

from npusim.trace.codes import parse_code
from npusim.views.explanation import show_explanation
from npusim.views.terminal import Terminal


def explain(
    code: Annotated[
        str,
        typer.Argument(
            metavar="CODE", help="A number or a name: 507035, or RT_VECTOR_CORE_EXCEPTION."
        ),
    ],
) -> None:
    """Say what a return code means, what causes it, and how to recover."""
    show_explanation(Terminal.stdout(), parse_code(code))
