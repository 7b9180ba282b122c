"""The table of a sweep's verdicts: a row for each source line and fault, worst first."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from npusim.search.verdict import WORST_FIRST, Verdict, VerdictName
from npusim.trace.findings import Site, place, printable
from npusim.views.terminal import Terminal, counted, styled

VERDICT_STYLES: dict[VerdictName, str] = {
    "hang": "bold red",
    "crash": "bold red",
    "wrong": "bold red",
    "silent": "bold magenta",
    "leak": "bold yellow",
    "reported": "blue",
    "recovered": "green",
}

_HEADINGS = ("verdict", "line", "fault", "runs")
_NARROWEST_SOURCE = 20


def show_verdicts(
    terminal: Terminal, verdicts: Sequence[Verdict], replay_command: Callable[[str], str]
) -> None:
    """Each row's command has a line to itself, so that it can be copied whole."""
    rows = _rows(verdicts)
    cells = [
        (runs[0].verdict, where(runs[0].site), printable(runs[0].fault.kind), f"{len(runs):,}")
        for runs in rows
    ]
    widths = [max(map(cell_len, column)) for column in zip(_HEADINGS, *cells, strict=True)]
    room = max(_NARROWEST_SOURCE, terminal.console.width - sum(widths) - 2 * len(widths))

    def padded(row: Sequence[str]) -> list[str]:
        row = [*row[:-1], row[-1].rjust(widths[-1])]
        return [set_cell_size(cell, width + 2) for cell, width in zip(row, widths, strict=True)]

    lines, above = [styled(("".join(padded(_HEADINGS)) + "source", "bold"))], None
    for runs, row in zip(rows, cells, strict=True):
        first = runs[0]
        group = first.verdict, first.site.file, first.site.line
        if above not in (None, group):
            lines.append(Text())
        verdict, line, fault, count = padded(row)
        text = "" if group == above else source(first.site, room)
        lines.append(
            styled((verdict, VERDICT_STYLES[first.verdict]), (line, "cyan"), fault, count, text)
        )
        lines[-1].rstrip()
        if first.second_fault is not None:
            lines.append(styled("  ", (_second_faults(runs), "yellow")))
        lines.append(styled("  ", (replay_command(first.replay), "dim")))
        above = group
    terminal.show(*lines)


def where(site: Site) -> str:
    return printable(place((site.file, site.line)))


def source(site: Site, room: int) -> str:
    text = printable(linecache.getline(site.file, site.line).strip())
    return text if cell_len(text) <= room else set_cell_size(text, room - 3) + "..."


def _rows(verdicts: Sequence[Verdict]) -> list[list[Verdict]]:
    """Pairs of faults are too many for a row each, so they go under their first fault."""
    rows: dict[tuple[int, str, int, str, bool], list[Verdict]] = {}
    for run in verdicts:
        rank, is_pair = WORST_FIRST.index(run.verdict), run.second_fault is not None
        key = rank, run.site.file, run.site.line, run.fault.kind, is_pair
        rows.setdefault(key, []).append(run)
    return [rows[key] for key in sorted(rows)]


def _second_faults(runs: Sequence[Verdict]) -> str:
    first, *others = dict.fromkeys(
        f"{run.second_fault.kind} at {where(run.second_site)}"
        for run in runs
        if run.second_fault is not None and run.second_site is not None
    )
    return f"then {first}" + (f" (or {counted(len(others), 'other')})" if others else "")
