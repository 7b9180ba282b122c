"""What last happened to each event and notify, and each thread's last error, over time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from npusim.views.timeline.model import Bar, Gauge
from npusim.views.timeline.wording import code_text

_AFTER_A_CALL = (
    ("aclrtCreate", "not recorded"),
    ("aclrtRecord", "record queued"),
    ("aclrtDestroy", "destroyed"),
)


class Gauges:
    def __init__(self) -> None:
        self.all: dict[object, Gauge] = {}
        self._latest_record: dict[object, int] = {}
        self._resettable: set[object] = set()

    def last_error(self, bar: Bar, thread: str, code: int) -> None:
        gauge = self.all.setdefault(bar.lane, Gauge("last_error", thread, [], bar.lane))
        error = code_text(code) if code else ""
        if error != gauge.at(bar.end):
            gauge.steps.append((bar.end, error))

    def call(self, bar: Bar, index: int, subject: tuple[str, Any], label: str) -> None:
        """A call about an event or notify has succeeded."""
        for prefix, state in _AFTER_A_CALL:
            if bar.name.startswith(prefix):
                gauge = self.all.setdefault(subject, Gauge("event", label, []))
                gauge.steps.append((bar.end, state))
                self._latest_record[subject] = index
        if bar.name in ("aclrtCreateEventWithFlag", "aclrtCreateNotify"):
            self._resettable.add(subject)

    def task(self, bar: Bar, subject: tuple[str, Any]) -> None:
        if subject not in self.all or "unfinished" in bar.marks:
            return
        steps = self.all[subject].steps
        clears = bar.kind in ("reset_event", "wait_notify") and subject in self._resettable
        if bar.kind.startswith("record") and self._latest_record[subject] == bar.call:
            steps.append((bar.end, "recorded" if bar.state == "done" else f"record {bar.state}"))
        elif clears and bar.state == "done" and steps[-1][1] == "recorded":
            steps.append((bar.end, "reset"))


def subject_of(detail: Mapping[str, Any]) -> tuple[str, Any] | None:
    """The event or notify that a call is about."""
    for noun in ("event", "notify"):
        if noun in detail:
            return noun, detail[noun]
    return None
