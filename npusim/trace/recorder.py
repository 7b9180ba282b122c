"""Numbers a run's records, streams them to subscribers, and gathers its findings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import attrs

from npusim.trace.checksum import Checksum
from npusim.trace.findings import Finding
from npusim.trace.records import FindingRecord, Record

Subscriber: TypeAlias = Callable[[Record], None]


class Report(Protocol):
    def __call__(self, finding: Finding, cause: object = None) -> None: ...


class Recorder:
    def __init__(self, subscribers: Sequence[Subscriber]) -> None:
        self.count = 0
        self.checksum = Checksum()
        self._subscribers = tuple(subscribers)
        self.check: Subscriber = lambda record: None
        """Sees each record before the subscribers do, and may add notes to it."""
        self.suppresses: Callable[[Finding], bool] = lambda finding: False
        """For a check that lets one finding stand for others: a suppressed one must not."""
        self._next_mark = 1
        self._findings: dict[tuple[object, ...], tuple[Finding, bool]] = {}

    def subscribe(self, subscriber: Subscriber) -> None:
        self._subscribers += (subscriber,)

    def emit(self, record: Record) -> None:
        record.seq = self.count = seq = self.count + 1
        if seq == self._next_mark:
            self._next_mark = self.checksum.mark(record)
        self.check(record)
        if self._subscribers:
            for subscriber in self._subscribers:
                subscriber(record)

    def report(self, finding: Finding, cause: object = None, escalates: bool = False) -> None:
        """Keep a finding, unless one of its kind has the same `cause`: by default, its lines.

        One that `escalates` is a warning if the program copes, and an error if it then fails.
        """
        if cause is None:
            cause = tuple((site.file, site.line) for site in finding.sites) or finding.message
        kept = self._findings.get((finding.kind, cause))
        if kept is None or (kept[0].severity, finding.severity) == ("warning", "error"):
            self._findings[finding.kind, cause] = finding, escalates

    @property
    def has_findings(self) -> bool:
        return bool(self._findings)

    def retract(self, kind: str, cause: object) -> None:
        self._findings.pop((kind, cause), None)

    def forget_findings(self) -> None:
        self._findings.clear()

    def findings(self, failed: bool, replay: str) -> list[Finding]:
        return [
            attrs.evolve(
                finding,
                replay=replay,
                severity="error" if failed and escalates else finding.severity,
            )
            for finding, escalates in self._findings.values()
        ]

    def emit_finding(self, finding: Finding, now: int) -> None:
        file, line = (finding.sites[0].file, finding.sites[0].line) if finding.sites else ("", 0)
        self.emit(FindingRecord(finding.kind, now, None, None, None, None, file, line, finding))
