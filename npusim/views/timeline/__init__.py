"""A run as a picture: one model, built from log events, and the ways to draw it."""

from npusim.views.timeline.build import Builder, timeline_from_events, timeline_of
from npusim.views.timeline.difference import Difference, first_difference
from npusim.views.timeline.lanes import terminal_lanes
from npusim.views.timeline.model import Timeline

__all__ = [
    "Builder",
    "Difference",
    "Timeline",
    "first_difference",
    "terminal_lanes",
    "timeline_from_events",
    "timeline_of",
]
