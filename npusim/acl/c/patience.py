"""Keeps a loop that only takes locks or reads clocks from being called stuck.

It may be polling, but it is likelier to be getting work done, and the two look alike. So only
the limit on a run's length ends it. It is still sped past, in case it waits for something far off.
"""

from __future__ import annotations

from npusim.engine import polling
from npusim.engine.endings import Halted
from npusim.runtime.host import HostThread

# Far gentler than for polls, or work under a lock would make other threads' timeouts run out.
# Locks and unlocks add ten seconds by the 500,000th, and twenty minutes by five times as many.
_LOCKS_SQUARED_TO_A_NANOSECOND = 1 << 22


class Patience:
    def __init__(self, poll_budget: int) -> None:
        self._sped_past = polling.patience(poll_budget) + 1
        """The count of polls at which they begin to take longer."""
        self._locks = self._clock_reads = 0
        self._changes = -1

    def after_lock(self, host: HostThread) -> None:
        if (thread := host.thread).polls > self._sped_past // 2:
            thread.polls -= 1
            self._notice_changes(host)
            self._locks += 1
            if extra := self._locks**2 // _LOCKS_SQUARED_TO_A_NANOSECOND:
                host.scheduler.work(thread, extra)

    def after_clock(self, host: HostThread) -> None:
        if host.thread.polls <= self._sped_past:
            return
        host.thread.polls -= 1
        self._notice_changes(host)
        self._clock_reads += 1
        if self._clock_reads > (limit := host.process.limits.max_records):  # they leave no record
            host.process.report(
                "limit",
                "error",
                f"the run was stopped after {limit:,} reads of the clock while nothing changed",
                "if the program is meant to run this long, raise --max-records (`max_records=`)",
                (host.stack, f"is the last known line of {host.label}"),
            )
            host.scheduler.halt(Halted())

    def _notice_changes(self, host: HostThread) -> None:
        if self._changes != host.scheduler.changes:
            self._changes = host.scheduler.changes
            self._locks = self._clock_reads = 0
