"""`npusim list`: the built-in scenarios and fault plans."""

from npusim.views.catalogue import show_catalogue
from npusim.views.terminal import Terminal


def list_built_ins() -> None:
    """List the built-in scenarios and fault plans."""
    show_catalogue(Terminal.stdout())
