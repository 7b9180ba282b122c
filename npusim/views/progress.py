"""A bar that counts a search's runs. Only a terminal shows it, and it leaves nothing behind."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from npusim.views.terminal import Terminal

_REDRAW_SECONDS = 0.1


@contextlib.contextmanager
def progress_bar(
    terminal: Terminal, verb: str, hidden: bool = False
) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function of the runs that are done, and their total if it is known."""
    if hidden or not (terminal.console.is_interactive and terminal.console.file.isatty()):
        yield lambda done, total: None
        return
    bar = Progress(
        TextColumn(verb, markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("runs"),
        TimeRemainingColumn(),
        console=terminal.console,
        auto_refresh=False,  # its thread would compete with the runs
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, due = bar.add_task(verb, total=None), 0.0

    def advance(done: int, total: int | None) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due or done == total:
            due = now + _REDRAW_SECONDS
            bar.update(task, completed=done, total=total, refresh=True)

    with bar:
        yield advance
