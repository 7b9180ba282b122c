"""A finding is one sentence, the user's lines, and a fix."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import attrs

Severity: TypeAlias = Literal["error", "warning"]

Line: TypeAlias = tuple[str, int]
"""A file and a line number in the user's program."""

_SOURCE_WIDTH = 60


@attrs.frozen
class Site:
    """A line of the program, and its part in a finding."""

    file: str
    line: int
    what: str
    seq: int | None = attrs.field(default=None, eq=False, repr=False)
    """The record that it is about, where there is just one."""


class CapturedLine(int):
    """A line number in a replay: that of the capture, which also knows the launch's site.

    It travels wherever a line does, so whoever makes a finding needs to know nothing of graphs.
    """

    launched: Site


def _with_launches(sites: Iterable[Site]) -> tuple[Site, ...]:
    """Put each launch behind the last of the sites that it replays."""
    backwards: list[Site] = []
    for site in reversed(tuple(sites)):
        if isinstance(site.line, CapturedLine):
            backwards += [site.line.launched] * (site.line.launched not in backwards)
            site = attrs.evolve(site, line=int(site.line))
        backwards.append(site)
    return tuple(reversed(backwards))


@attrs.frozen
class Finding:
    """One thing that went wrong: its cause, your lines, and a fix."""

    kind: str
    severity: Severity
    message: str
    sites: tuple[Site, ...] = attrs.field(converter=_with_launches)
    fix: str
    replay: str = ""
    """The token that repeats the run."""
    traceback: str = ""
    """For an exception: the program's own frames."""
    story: tuple[Site, ...] = attrs.field(default=(), converter=_with_launches)
    """From a search: how the schedule that shows it departs from the nominal one."""

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.kind}]: {self.message}"]
        lines += [f"  {row.place}  {row.source}  {row.what}".rstrip() for row in site_rows(self)]
        lines += [f"  {line}" for line in self.traceback.splitlines()]
        if self.story:
            lines.append("  it happens when (times are modelled):")
            lines += [f"    {'  '.join(row).strip()}" for row in site_rows(self, self.story)]
        lines.append(f"  fix: {self.fix}")
        return "\n".join(printable(line) for line in lines)


class SiteRow(NamedTuple):
    place: str
    source: str
    what: str


def site_rows(finding: Finding, sites: tuple[Site, ...] | None = None) -> list[SiteRow]:
    """The finding's sites, or others, with their source text, padded into columns."""
    sites = finding.sites if sites is None else sites
    places = [place((site.file, site.line)) if site.file else "" for site in sites]
    sources = [linecache.getline(site.file, site.line).strip() for site in sites]
    sources = [s if len(s) <= _SOURCE_WIDTH else s[: _SOURCE_WIDTH - 3] + "..." for s in sources]
    place_width = max(map(len, places), default=0)
    source_width = max(map(len, sources), default=0)
    return [
        SiteRow(where.ljust(place_width), source.ljust(source_width), site.what)
        for where, source, site in zip(places, sources, sites, strict=True)
    ]


def place(line: Line) -> str:
    """A line as it is named in prose. Sites and records keep the whole path."""
    # Without debug information, C has a function's name in place of a file, and no number.
    return os.path.basename(line[0]) + f":{line[1]}" * bool(line[1])


def printable(text: str) -> str:
    """Users' text with its control characters escaped, so that it can't drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
