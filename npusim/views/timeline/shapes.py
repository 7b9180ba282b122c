"""The colours, patterns and SVG elements of which a still is made."""

from __future__ import annotations

import html
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from npusim.trace.findings import printable


class Look(NamedTuple):
    fill: str
    stroke: str
    dashes: str
    words: str


INK, GREY, RED = "#1b2430", "#5b6675", "#c0182b"
LOOKS = {
    "call": Look("#d5dae1", "#98a2b0", "", "call"),
    "queues": Look("#ffffff", "#2563b0", "", "queues (at line)"),
    "done": Look("#cfe3fb", "#2563b0", "", "runs"),
    "waiting": Look("url(#waiting)", "#7c8796", "", "waits"),
    "poisoned": Look("url(#poisoned)", "#8a2fb0", "", "poisoned"),
    "queued": Look("#ffffff", "#a66300", "2 3", "never starts"),
    "unfinished": Look("url(#unfinished)", "#a66300", "", "never finishes"),
    "skipped": Look("#ffffff", GREY, "6 4", "skipped"),
    "aborted": Look("url(#aborted)", "#b4500f", "", "aborted"),
    "failed": Look(RED, "#7d0d1a", "", "fails"),
}
RANKS = {look: rank for rank, look in enumerate(LOOKS)}
_PATTERNS = {
    "waiting": ("#f7f8fa", "#d3d9e1", "M-2 10L10 -2M-2 2L2 -2M6 10L10 6"),
    "poisoned": ("#f4e6fb", "#cf9be6", "M1 2h2M5 6h2"),
    "unfinished": ("#fff6dc", "#f0d283", "M4 0V8"),
    "aborted": ("#fff0e4", "#f3c19b", "M0 0L8 8M8 0L0 8"),
}
ARROWS = {
    "queue": Look("", "#8fb0d9", "", "to its task"),
    "thread": Look("", "#7c8796", "2 3", "threads"),
    "sync": Look("", "#7c8796", "6 3", "wakes the host"),
    "event": Look("", "#0b7a4b", "", "record to wait"),
    "callback": Look("", "#6b3fc4", "9 3 2 3", "calls back"),
    "report": Look("", RED, "", "error reported"),
    "stuck": Look("", RED, "5 3", "stuck on"),
}
HEAVY_ARROWS = ("event", "callback", "report", "stuck")
_ADVANCE = 0.61  # of a monospaced character, in ems


def definitions() -> str:
    patterns = [
        f'<pattern id="{name}" width="8" height="8" patternUnits="userSpaceOnUse">'
        f'<rect width="8" height="8" fill="{ground}"/>'
        f'<path d="{path}" stroke="{ink}" stroke-width="1.5"/></pattern>'
        for name, (ground, ink, path) in _PATTERNS.items()
    ]
    heads = [
        f'<marker id="to-{name}" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="10" '
        f'markerHeight="10" markerUnits="userSpaceOnUse" orient="auto">'
        f'<path d="M0 1L10 5L0 9z" fill="{look.stroke}"/></marker>'
        for name, look in ARROWS.items()
    ]
    return "\n".join(["<defs>", *patterns, *heads, "</defs>"])


def _stroke(look: Look) -> str:
    return f'stroke="{look.stroke}" stroke-dasharray="{look.dashes or "none"}"'


def paint(look: str) -> str:
    return f'fill="{LOOKS[look].fill}" {_stroke(LOOKS[look])} rx="3"'


def arrow(path: str, kind: str) -> str:
    width = 2.2 if kind in HEAVY_ARROWS else 1.2
    return (
        f'<path d="{path}" fill="none" {_stroke(ARROWS[kind])} stroke-width="{width}" '
        f'marker-end="url(#to-{kind})"/>'
    )


def rect(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:g}" width="{width:.1f}" height="{height:g}" {style}/>'


def badge(x: float, y: float, number: int) -> str:
    circle = f'<circle cx="{x:.1f}" cy="{y:g}" r="10" fill="{RED}"/>'
    return circle + text(x, y + 5, str(number), 14, True, "#ffffff", "middle")


def text(
    x: float,
    y: float,
    words: str,
    size: int,
    bold: bool = False,
    colour: str = INK,
    anchor: str = "start",
) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:g}" font-size="{size}" font-weight="{700 if bold else 400}" '
        f'fill="{colour}" text-anchor="{anchor}" xml:space="preserve">{escaped(words)}</text>'
    )


def escaped(text: str) -> str:
    return html.escape(printable(text))


def length(text: str, size: int) -> float:
    return cell_len(text) * size * _ADVANCE


def fitted(text: str, width: float, size: int) -> str:
    """As much of it as fits; nothing, if that would be only a stub."""
    text, cells = printable(text), int(width / (size * _ADVANCE))
    if cell_len(text) <= cells:
        return text
    return set_cell_size(text, cells - 1) + "…" if cells > 3 else ""
