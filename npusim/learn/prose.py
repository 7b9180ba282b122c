"""A lesson's paragraphs on a terminal."""

from __future__ import annotations

from rich.text import Text

from npusim.learn.lesson import paragraphs
from npusim.views.terminal import Terminal, styled

_WIDEST = 88


def show_heading(terminal: Terminal, text: str) -> None:
    terminal.show(Text(), styled((text, "bold underline")))


def show_prose(terminal: Terminal, text: str) -> None:
    """Wrapped even in a pipe, since it is there to be read."""
    for paragraph in paragraphs(text):
        lines = with_code(terminal, paragraph).wrap(
            terminal.console, max(20, min(terminal.console.width, _WIDEST))
        )
        for line in lines:
            line.rstrip()
        terminal.show(Text(), *lines)


def with_code(terminal: Terminal, text: str) -> Text:
    """Colour takes the place of backticks, where there is colour."""
    if terminal.console.color_system is None:
        return styled(text)
    return styled(*((part, "cyan" * (n % 2)) for n, part in enumerate(text.split("`"))))
