"""One subscriber for all the checks, which shows each only the records that it needs."""

from __future__ import annotations

from npusim.checks.failures import Failures
from npusim.checks.poison import Poison
from npusim.trace.recorder import Report
from npusim.trace.records import CallbackRecord, CallRecord, Record, TaskRecord


class Checks:
    def __init__(self, report: Report) -> None:
        self._failures = Failures(report)
        self._poison = Poison(report, self._failures)
        self._poisoned = self._poison.shadow.buffers

    def feed(self, record: Record) -> None:
        if type(record) is TaskRecord:
            if record.reason is not None:
                self._poison.task_went_wrong(record)
            elif self._poisoned and record.accesses:
                self._poison.task_done(record)
        elif isinstance(record, CallRecord):
            if record.code:
                self._failures.call_failed(record)
            elif record.accesses and record.code is not None:
                self._poison.call(record)
        elif type(record) is CallbackRecord:
            self._failures.callback(record)

    def finish(self) -> None:
        """The program ran to its end."""
        self._failures.finish()
