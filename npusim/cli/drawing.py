"""The `--timeline` option of the commands that draw a run."""

from __future__ import annotations

from typing import Annotated

import typer

TimelineFile = Annotated[
    str | None,
    typer.Option(
        "--timeline",
        metavar="FILE",
        help="Draw it: .html for the browser, .json for Perfetto, .svg for slides.",
    ),
]


def check_timeline_name(name: str | None) -> None:
    if name is not None:
        from npusim.views.timeline.files import timeline_suffix

        timeline_suffix(name)
