"""Tells a view that is made for later from one that is read at once. A read leaves no trace."""

from __future__ import annotations

import linecache
import re
from types import FrameType

_MAKES_A_VIEW = re.compile(r"(\s*)([\w.]+) *= *[\w.]*ptr_to_numpy\((?:(?!\)[.\[]).)*$")
_WAITS = re.compile(r"(sync|wait)\w*\(")
_MOST_LINES = 50


def waits_before_using_it(frame: FrameType) -> bool:
    """Going by the source: it only names the view, and its block waits before using that name."""
    lines = linecache.getlines(frame.f_code.co_filename)[frame.f_lineno - 1 :][:_MOST_LINES]
    if not lines or (made := _MAKES_A_VIEW.match(lines[0])) is None:
        return False
    indent, use = made[1], re.compile(rf"\b{re.escape(made[2])}\b")
    for line in filter(str.strip, (each.partition("#")[0] for each in lines[1:])):
        if use.search(line) or not line.startswith(indent):
            return False
        if _WAITS.search(line.replace("async", "")):
            return True
    return False
