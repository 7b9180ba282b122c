"""A sweep: one run to list every fault point, then one for each fault that applies at each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import attrs

from npusim.faults.catalogue import KINDS
from npusim.faults.fault import Fault
from npusim.search.handlers import Handler, HandlerWatch, find_handlers
from npusim.search.survey import Candidate, Survey, sample
from npusim.search.verdict import WORST_FIRST, Alive, Check, Verdict, alive, failed_check, judge
from npusim.search.workers import ThisProcess, Workers
from npusim.session.options import Options
from npusim.session.outcome import has_errors, raise_if_errors
from npusim.session.run import Run, Target
from npusim.support.bad_input import BadInput, one_of, whole_number
from npusim.trace.codes import Code
from npusim.trace.findings import Finding, Line, Site, place
from npusim.trace.recorder import Subscriber
from npusim.trace.records import CallbackRecord, CallRecord, Record

MAX_DEPTH = 2
UNREACHED = "unreached_handler"

Progress: TypeAlias = Callable[[int, int | None], None]
"""Told the runs that are done, and how many there will be as far as is known."""

# A verdict has already taken these into account.
_GRADED = ("exception", "unchecked_error", "tainted_read", "leak", "unfired_fault")


@attrs.define(eq=False, repr=False)
class Sweep:
    verdicts: list[Verdict] = attrs.field(factory=list)
    """One for each run in which the fault fired."""
    findings: list[Finding] = attrs.field(factory=list)
    """One for each cause of a bad verdict, worst first; then the `except` blocks not reached."""
    runs: int = 0
    points: int = 0
    """The faults that could be tried, at all their places."""
    left_out: int = 0
    """Those of them that sampling skipped."""
    not_reached: int = 0
    """Runs that took another path, on which the fault's place never came."""
    interrupted: bool = False

    @property
    def ok(self) -> bool:
        return not self.interrupted and not has_errors(self.findings)

    def check(self) -> None:
        """Raise an `AssertionError` that holds the report, unless the sweep is ok."""
        __tracebackhide__ = True
        raise_if_errors(self.findings, interrupted=self.interrupted)

    def __repr__(self) -> str:
        names = [verdict.verdict for verdict in self.verdicts]
        counts = " ".join(f"{name}={names.count(name)}" for name in WORST_FIRST if name in names)
        return f"<Sweep ok={self.ok} runs={self.runs} {counts}>"


@attrs.frozen
class _Program:
    target: Target
    kinds: tuple[str, ...]
    check: Check | None
    every_point: bool
    clean_alive: Alive = attrs.field(factory=dict)
    handlers: Sequence[Handler] = ()


@attrs.define
class _Result:
    verdict: Verdict | None = None
    findings: list[Finding] = attrs.field(factory=list)
    candidates: list[Candidate] = attrs.field(factory=list)
    points: int = 0
    entered: set[Handler] = attrs.field(factory=set)
    alive: Alive = attrs.field(factory=dict)
    lines: dict[Line, None] = attrs.field(factory=dict)

    def take(self, survey: Survey, every_point: bool) -> None:
        self.points = len(survey.candidates)
        self.candidates = survey.candidates if every_point else sample(survey.candidates)


@attrs.frozen
class _CleanRun:
    options: Options

    async def run(self, program: _Program) -> _Result:
        result, survey = _Result(), Survey(program.kinds)

        def note_line(record: Record) -> None:
            result.lines[record.file, record.line] = None

        run = Run(self.options, [note_line], keep_log=program.check is not None)
        run.injector.survey(survey)
        outcome = await run.play(program.target)
        result.findings, result.alive = outcome.findings, alive(run)
        if outcome.ok and program.check and (complaint := failed_check(program.check, outcome)):
            result.findings.append(complaint)
        result.take(survey, program.every_point)
        return result


@attrs.frozen
class _FaultedRun:
    options: Options
    faults: tuple[Fault, ...]
    go_deeper: bool

    async def run(self, program: _Program) -> _Result:
        options = attrs.evolve(self.options, faults=self.options.faults + self.faults)
        run = Run(options, keep_log=program.check is not None)
        ours = run.injector.armed[len(self.options.faults) :]
        watch, survey = HandlerWatch(program.handlers), Survey(program.kinds, listing=False)
        if program.handlers:
            run.recorder.subscribe(watch)
        if self.go_deeper:
            run.injector.survey(survey)
            run.recorder.subscribe(_list_once_told(survey, lambda: bool(ours[0].fired)))
        try:
            outcome = await run.play(program.target)
        finally:
            watch.stop()

        result = _Result(entered=watch.entered)
        sites = [armed.site for armed in ours if armed.site is not None]
        if len(sites) < len(ours):
            return result
        name, reason = judge(run, outcome, program.check, program.clean_alive)
        why = reason.message if reason else _GOOD_REASONS[name]
        second = (self.faults[1], sites[1]) if sites[1:] else (None, None)
        result.verdict = Verdict(name, self.faults[0], sites[0], outcome.replay, why, *second)
        others = [f for f in outcome.findings if f.severity == "error" and f.kind not in _GRADED]
        result.findings = [reason] if reason else others
        if name not in ("hang", "crash"):
            result.take(survey, program.every_point)
        return result


_GOOD_REASONS = {
    "reported": "the failure reached the caller",
    "recovered": "it finished, with no spoiled data and nothing more left alive",
}


def _list_once_told(survey: Survey, has_fired: Callable[[], bool]) -> Subscriber:
    """Recovery begins when the program hears of the first fault."""
    routine = (Code.SUCCESS, Code.RT_REPORT_TIMEOUT, Code.RT_THREAD_SUBSCRIBE)

    def listen(record: Record) -> None:
        failed = isinstance(record, CallRecord) and record.code not in routine
        told = isinstance(record, CallbackRecord) and record.kind == "exception_callback"
        if (failed or told) and has_fired():
            survey.listing = True

    return listen


def chosen_kinds(kinds: str | Iterable[str] | None) -> tuple[str, ...]:
    if kinds is None:
        return tuple(name for name, kind in KINDS.items() if kind.swept)
    words = [kinds] if isinstance(kinds, str) else list(kinds)
    names = [name for word in words for name in str(word).split(",") if name.strip()]
    if not names:
        raise BadInput(f"kinds is empty; name some of: {', '.join(KINDS)}")
    return tuple(dict.fromkeys(one_of("kind", name, KINDS) for name in names))


def sweep(
    target: Target,
    options: Options,
    workers: Workers,
    *,
    kinds: str | Iterable[str] | None = None,
    check: Check | None = None,
    depth: int = 1,
    schedules: int = 1,
    every_point: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    depth = whole_number("depth", depth, 1, MAX_DEPTH)
    variants = _under_schedules(options, whole_number("schedules", schedules, 1, 10**6))
    program, report = _Program(target, chosen_kinds(kinds), check, every_point), Sweep()
    causes = _Causes()
    try:
        clean = _clean_run(program, variants[0], report)
        if clean is None:
            return report
        program = attrs.evolve(
            program, clean_alive=clean.alive, handlers=find_handlers(clean.lines)
        )
        entered: set[Handler] = set()
        jobs = [_FaultedRun(o, (c.fault,), depth > 1) for c in clean.candidates for o in variants]
        total = 1 + len(jobs)
        while jobs:
            deeper = []
            for job, result in zip(jobs, workers.map(program, jobs), strict=True):
                _count(report, result)
                causes.add(result)
                entered |= result.entered
                deeper += [
                    _FaultedRun(job.options, (*job.faults, c.fault), False)
                    for c in result.candidates
                ]
                total += len(result.candidates)
                if progress is not None:
                    progress(report.runs, total)
            jobs = deeper
        unreached = [_unreached(handler) for handler in program.handlers if handler not in entered]
    except KeyboardInterrupt:
        report.interrupted, unreached = True, []
    report.findings += causes.findings() + unreached
    return report


def _under_schedules(options: Options, count: int) -> list[Options]:
    if options.expected_checksum is not None:
        raise BadInput("a replay token repeats one run: give it to `run`, not to a sweep")
    first = options.schedule if isinstance(options.schedule, int) else 0
    return [options, *(attrs.evolve(options, schedule=first + n) for n in range(1, count))]


def _clean_run(program: _Program, options: Options, report: Sweep) -> _Result | None:
    (clean,) = ThisProcess().map(program, [_CleanRun(options)])
    report.runs = 1
    if has_errors(clean.findings):
        report.findings = [
            attrs.evolve(finding, message=f"with no fault swept, {finding.message}")
            for finding in clean.findings
        ]
        return None
    report.points, report.left_out = clean.points, clean.points - len(clean.candidates)
    if not clean.candidates:
        message = f"no fault was tried: {', '.join(program.kinds)} can strike nowhere in this run"
        report.findings.append(
            Finding("unfired_fault", "warning", message, (), "sweep other kinds")
        )
    return clean


def _count(report: Sweep, result: _Result) -> None:
    report.runs += 1
    report.points += result.points
    report.left_out += result.points - len(result.candidates)
    if result.verdict is None:
        report.not_reached += 1
    else:
        report.verdicts.append(result.verdict)


class _Causes:
    """Many faults meet one bug. Those that end at the same line give one finding."""

    def __init__(self) -> None:
        self._first: dict[object, tuple[Verdict, Finding]] = {}
        self._runs: dict[object, int] = {}

    def add(self, result: _Result) -> None:
        for finding in result.findings:
            assert result.verdict is not None
            last = [(site.file, site.line) for site in finding.sites[-1:]]
            key = result.verdict.verdict, finding.kind, *last
            self._first.setdefault(key, (result.verdict, finding))
            self._runs[key] = self._runs.get(key, 0) + 1

    def findings(self) -> list[Finding]:
        keys = sorted(self._first, key=lambda key: WORST_FIRST.index(self._first[key][0].verdict))
        return [self._finding(*self._first[key], self._runs[key]) for key in keys]

    def _finding(self, verdict: Verdict, finding: Finding, runs: int) -> Finding:
        struck = [site for site in (verdict.site, verdict.second_site) if site is not None]
        faults = [
            fault.kind for fault in (verdict.fault, verdict.second_fault) if fault is not None
        ]
        after = " and ".join(
            f"{k} at {place((s.file, s.line))}" for k, s in zip(faults, struck, strict=True)
        )
        more = f" (and in {runs - 1:,} more run{'s' * (runs > 2)})" if runs > 1 else ""
        message = (
            f"{'' if verdict.ok else verdict.verdict + ' '}after {after}{more}: {finding.message}"
        )
        shown = [(site.file, site.line) for site in finding.sites]
        sites = (*(site for site in struck if (site.file, site.line) not in shown), *finding.sites)
        return attrs.evolve(finding, severity="error", message=message, sites=sites)


def _unreached(handler: Handler) -> Finding:
    return Finding(
        UNREACHED,
        "warning",
        "no fault reached this `except` block",
        (Site(handler.file, handler.line, "was never entered"),),
        "it may need a second fault (depth 2) or another kind; or no call inside can raise this",
    )
