"""A stream waits for an "ex" event before its first record, and so waits for nothing (V2)."""

from __future__ import annotations

from functools import partial

from npusim.checks.race import Races
from npusim.checks.wording import issued
from npusim.trace.findings import Finding, Line, Site
from npusim.trace.recorder import Report
from npusim.trace.records import CallRecord, Record


class EarlyWaits:
    """The first round of a pipelined loop does that on purpose, so the verdict waits to the end."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._waits: dict[Line, CallRecord] = {}
        self._records: dict[int, CallRecord | None] = {}
        self._in_loops: set[Line] = set()
        self.racing_streams: set[tuple[int | None, int | None]] = set()

    def call(self, record: CallRecord) -> None:
        assert record.detail is not None
        if not self._waits and "unrecorded" not in record.detail:
            return
        event, line = record.detail["event"], (record.file, record.line)
        if record.name == "aclrtRecordEvent":
            if event in self._records and self._records[event] is None:
                self._records[event] = record
        elif "unrecorded" in record.detail:
            if self._waits.setdefault(line, record) is record:
                self._records[event] = None
        elif line in self._waits:
            self._in_loops.add(line)

    def finish(self, races: Races, ran_to_its_end: bool) -> None:
        for line, wait in self._waits.items():
            assert wait.detail is not None
            harmful = (wait.device, wait.stream) in self.racing_streams
            if line in self._in_loops or not (harmful or ran_to_its_end):
                continue
            label, later = wait.detail["unrecorded"], self._records[wait.detail["event"]]
            sites = [Site(*line, "waits for nothing", wait.seq)]
            message = (
                f"a stream waits for {label} before its first record, so the wait does nothing"
            )
            fix = 'queue the record first; only a "sync" event can be awaited before its record'
            if later is None:
                message = (
                    f"a stream waits for {label}, which is never recorded, so the wait does nothing"
                )
                fix = "record it after the work that is to be waited for, and before this wait"
            else:
                races.withdraw(partial(_would_order, later, wait))
                what = "records it, too late for that wait"
                sites.append(Site(later.file, later.line, what, later.seq))
            self._report(
                Finding(
                    "wait_before_record",
                    "error" if harmful else "warning",
                    message,
                    tuple(sites),
                    fix,
                )
            )


def _would_order(record: CallRecord, wait: CallRecord, one: Record, other: Record) -> bool:
    """Had the record come in time, would the wait have put `other` after `one`?"""
    return (
        (one.device, one.stream) == (record.device, record.stream)
        and (other.device, other.stream) == (wait.device, wait.stream)
        and issued(one) < record.seq
        and wait.seq < issued(other)
    )
