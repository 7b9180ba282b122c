"""An exploration: the same program under many schedules, and each failure shrunk."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator

import attrs

from npusim.search.evidence import Evidence
from npusim.search.exploration import Exploration
from npusim.search.schedules import NextOrdering, Prioritized, Program, Scheduled, Trial
from npusim.search.strategies.exhaustive import MAX_STEPS
from npusim.search.workers import ThisProcess, Workers
from npusim.session.options import Options
from npusim.session.run import Target
from npusim.support.bad_input import BadInput, one_of, whole_number
from npusim.support.units import parse_time

STRATEGIES = ("mixed", "random", "pct", "exhaustive")
DEFAULT_SCHEDULES = 200
DEFAULT_EXHAUSTIVE_SCHEDULES = 10_000
DEFAULT_FAILURES = 20

_MIXED_EXHAUSTIVE_SHARE = 10
_MIXED_EXHAUSTIVE_MOST = 50
_SEEDS_APART = 2**32


def explore(
    target: Target,
    options: Options,
    workers: Workers,
    *,
    schedules: int | None = None,
    duration: float | str | None = None,
    strategy: str = "mixed",
    max_failures: int | None = None,
    progress: Callable[[int, int | None], None] | None = None,
) -> Exploration:
    """`duration` is real time, so it alone makes one exploration differ from the next."""
    strategy = one_of("strategy", strategy, STRATEGIES)
    if options.expected_checksum is not None or not isinstance(options.schedule, int | None):
        raise BadInput("a replay token or a schedule fixes one run: give it to `run`")
    if schedules is not None:
        schedules = whole_number("schedules", schedules, 1)
    elif duration is None:
        schedules = DEFAULT_EXHAUSTIVE_SCHEDULES if strategy == "exhaustive" else DEFAULT_SCHEDULES
    if max_failures is not None:
        max_failures = whole_number("max_failures", max_failures, 1)
    elif strategy != "exhaustive":
        max_failures = DEFAULT_FAILURES
    deadline = None if duration is None else time.monotonic() + parse_time("duration", duration)

    program = Program(target, attrs.evolve(options, schedule=None))
    report, evidence, ordering = Exploration(), Evidence(), NextOrdering()
    first_seed = (options.schedule or 0) * _SEEDS_APART
    stopped_by = "schedules"
    try:
        for trial in _trials(program, workers, strategy, schedules, first_seed, ordering):
            report.runs += 1
            if evidence.add(trial):
                report.failures += 1
                report.first_failure = report.first_failure or report.runs
            if progress is not None:
                progress(report.runs, schedules)
            if report.failures == max_failures:
                stopped_by = "failures"
                break
            if deadline is not None and time.monotonic() > deadline:
                stopped_by = "duration"
                break
    except KeyboardInterrupt:
        report.interrupted, stopped_by = True, "interrupt"
    report.stopped_by = stopped_by if ordering.has_more or strategy != "exhaustive" else None
    if strategy == "exhaustive" or ordering.search.orderings:
        report.orderings = ordering.search.orderings
        report.bounds = [*ordering.search.bounds, *[stopped_by] * ordering.has_more]
    _shrink_findings(report, program, evidence, workers)
    return report


def _trials(
    program: Program,
    workers: Workers,
    strategy: str,
    count: int | None,
    first_seed: int,
    ordering: NextOrdering,
) -> Iterator[Trial]:
    if strategy == "exhaustive":
        yield from _in_turn(program, ordering, count)
        return
    (nominal,) = workers.map(program, [Scheduled(None)])
    yield nominal
    done = 1
    if strategy == "mixed":
        share = _MIXED_EXHAUSTIVE_MOST if count is None else count // _MIXED_EXHAUSTIVE_SHARE
        share = min(share, _MIXED_EXHAUSTIVE_MOST) * (nominal.records < MAX_STEPS)
        for trial in _in_turn(program, ordering, share * (not nominal.killed_its_process)):
            done += 1
            yield trial
    # A record takes about a step and a half.
    steps = 1 + 3 * nominal.records // 2
    jobs = (
        Prioritized(seed, steps)
        if strategy == "pct" or (strategy == "mixed" and seed % 2)
        else Scheduled(seed)
        for seed in itertools.count(first_seed + 1)
    )
    yield from workers.map(program, itertools.islice(jobs, None if count is None else count - done))


def _in_turn(program: Program, ordering: NextOrdering, count: int | None) -> Iterator[Trial]:
    # One at a time: the search's state must not run ahead of what the caller has taken.
    for _ in itertools.count() if count is None else range(count):
        if not ordering.has_more:
            return
        yield from ThisProcess().map(program, [ordering])


def _shrink_findings(
    report: Exploration, program: Program, evidence: Evidence, workers: Workers
) -> None:
    """After Ctrl-C, or a second one, the findings keep the schedules that first showed them."""
    witnesses = evidence.witnesses()
    try:
        if not report.interrupted:
            for finding in workers.map(program, witnesses):
                report.findings.append(finding)
    except KeyboardInterrupt:
        report.interrupted = True
    report.findings += [witness.finding for witness in witnesses[len(report.findings) :]]
