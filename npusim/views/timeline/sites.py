"""Finds the bar that a finding's site means, when the site gives only a line and no record."""

from __future__ import annotations

from npusim.views.timeline.model import Bar, Lane

_MOST_WAITS_AT_A_LINE = 100


class BarsByLine:
    def __init__(self, bars: list[Bar], lanes: list[Lane]) -> None:
        self._bars, self._lanes = bars, lanes
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}
        self._first_wrong: dict[int, int] = {}
        self._waits: dict[int, list[int]] = {}
        for index, bar in enumerate(bars):
            self._first.setdefault(bar.source, index)
            self._last[bar.source] = index
            if bar.marks not in ((), ("waiting",)):
                self._first_wrong.setdefault(bar.source, index)
            if bar.state in ("waiting", "running"):
                self._waits.setdefault(bar.source, []).append(index)

    def meant_by(self, source: int, what: str) -> int | None:
        """The wait that it tells of, else the first bar that went wrong, else the last."""
        if what.startswith(("allocates", "makes", "made")):  # a `with` releases at the same line
            return self._first.get(source)
        return max(
            self._waits.get(source, [])[:_MOST_WAITS_AT_A_LINE],
            key=lambda index: self._likeness(self._bars[index], what),
            default=self._first_wrong.get(source, self._last.get(source)),
        )

    def _likeness(self, bar: Bar, what: str) -> tuple[bool, bool]:
        label, waiter = self._lanes[bar.lane].label, what.partition(" waits ")[0]
        return waiter == label or waiter.endswith(f"`{label}`"), what.endswith(bar.note or "\0")
