"""A run's timeline as a page, alone or beside a run that passes."""

from __future__ import annotations

import attrs

from npusim.views.page.assemble import assemble
from npusim.views.timeline.difference import first_difference
from npusim.views.timeline.model import Timeline


def render_page(timeline: Timeline, title: str, other: Timeline | None = None) -> str:
    """`other` is a passing run: it is drawn above, and the first difference is marked."""
    runs = [timeline] if other is None else [other, timeline]
    difference = None if other is None else first_difference(other, timeline)
    data = {
        "runs": [run.as_data() for run in runs],
        "difference": None if difference is None else attrs.asdict(difference),
    }
    return assemble("timeline", title, data)
