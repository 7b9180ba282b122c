"""The runs of a sweep, as jobs for its workers: the clean one, and each one with faults."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import attrs

from npusim.faults.fault import Fault
from npusim.runtime.process import Limits
from npusim.search.apart import apart
from npusim.search.check import Check, failed_check
from npusim.search.death import death_finding
from npusim.search.sweeping.handlers import Handler, HandlerWatch
from npusim.search.sweeping.survey import Candidate, Survey, sample
from npusim.search.verdict import (
    Alive,
    Verdict,
    VerdictName,
    alive,
    failed_handler,
    judge,
    left_behind,
)
from npusim.session.options import Options
from npusim.session.outcome import NOT_EMULATED
from npusim.session.run import Run, Target
from npusim.support.forking import Died
from npusim.trace.codes import is_failure
from npusim.trace.findings import Finding, Site
from npusim.trace.recorder import Subscriber
from npusim.trace.records import CallbackRecord, CallRecord, Record
from npusim.trace.stacks import Line

_SPARE_TASKS = 5_000
_RETRIES = 20

# A verdict has already taken these into account.
_GRADED = ("exception", "unchecked_error", "tainted_read", "leak", "unfired_fault", NOT_EMULATED)


@attrs.frozen
class Subject:
    """What all the runs of a sweep share."""

    target: Target
    kinds: tuple[str, ...]
    check: Check | None
    every_point: bool
    clean_alive: Alive = attrs.field(factory=dict)
    clean_tasks: int = 0
    gaps: tuple[str, ...] = ()
    """What isn't emulated, and the clean run got by without."""
    handlers: Sequence[Handler] = ()
    reached: set[Handler] = attrs.field(factory=set)
    """The handlers that this process has seen entered, and need not watch again."""


@attrs.define
class Trial:
    """What one run showed."""

    replay: str
    verdict: Verdict | None = None
    findings: list[Finding] = attrs.field(factory=list)
    """In a run with faults: its errors other than `reason`."""
    reason: Finding | None = None
    """What explains a bad verdict."""
    candidates: list[Candidate] = attrs.field(factory=list)
    points: int = 0
    tasks: int = 0
    entered: set[Handler] = attrs.field(factory=set)
    alive: Alive = attrs.field(factory=dict)
    lines: dict[Line, None] = attrs.field(factory=dict)
    killed_its_process: bool = False
    left_behind: list[Finding] = attrs.field(factory=list)
    """Warnings of what a program that gave up did not release or join."""
    output: str = ""

    def take(self, survey: Survey, every_point: bool) -> None:
        self.points = len(survey.candidates)
        self.candidates = survey.candidates if every_point else sample(survey.candidates)


@attrs.frozen
class CleanRun:
    options: Options

    async def run(self, subject: Subject) -> Trial:
        try:
            result, output = await apart(subject.target, partial(self._play, subject))
        except Died as death:
            return Trial("", None, [death_finding(self.options, death)], output=death.output)
        return attrs.evolve(result, output=output)

    async def _play(self, subject: Subject, target: Target) -> Trial:
        survey, lines = Survey(subject.kinds), dict[Line, None]()

        def note_line(record: Record) -> None:
            lines.update(dict.fromkeys(record.stack))

        run = Run(self.options, [note_line], keep_log=subject.check is not None)
        run.injector.survey(survey)
        outcome = await run.play(target)
        result = Trial(outcome.replay, None, outcome.findings, alive=alive(run), lines=lines)
        if outcome.ok and subject.check and (complaint := failed_check(subject.check, outcome)):
            result.findings.append(complaint)
        result.tasks = run.process.limits.max_tasks - run.process.tasks_left
        result.take(survey, subject.every_point)
        return result


@attrs.frozen
class FaultedRun:
    options: Options
    candidates: tuple[Candidate, ...]
    go_deeper: bool

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(candidate.fault for candidate in self.candidates)

    @property
    def _with_faults(self) -> Options:
        return attrs.evolve(self.options, faults=self.options.faults + self.faults)

    async def run(self, subject: Subject) -> Trial:
        try:
            result, output = await apart(subject.target, partial(self._play, subject))
        except Died as death:
            result, output = self.died(subject, death), death.output
        subject.reached.update(result.entered)
        result.output = output if result.reason or result.findings else ""
        return result

    async def _play(self, subject: Subject, target: Target) -> Trial:
        run = Run(self._with_faults, keep_log=subject.check is not None)
        if self.options.limits.max_tasks == Limits().max_tasks:  # an endless retry must end soon
            run.cap_tasks(min(Limits().max_tasks, _SPARE_TASKS + _RETRIES * subject.clean_tasks))
        ours = run.injector.armed[len(self.options.faults) :]
        unreached = [handler for handler in subject.handlers if handler not in subject.reached]
        watch, survey = HandlerWatch(unreached, run), Survey(subject.kinds, listing=False)
        if unreached:
            run.recorder.subscribe(watch)
        if self.go_deeper:
            run.injector.survey(survey)
            run.recorder.subscribe(_list_once_told(survey, lambda: bool(ours[0].fired)))
        try:
            outcome = await run.play(target)
        finally:
            watch.stop()

        result = Trial(outcome.replay, entered=watch.entered)
        sites = [armed.site for armed in ours if armed.site is not None]
        if len(sites) < len(ours):
            return result
        errors = [finding for finding in outcome.findings if finding.severity == "error"]
        if lacking := [
            f for f in errors if f.kind == NOT_EMULATED and f.message not in subject.gaps
        ]:
            result.findings = lacking
            return result
        name, reason = judge(run, outcome, subject.check, subject.clean_alive)
        if name == "wrong" and reason is not None:
            reason = _with_lead(reason, outcome.findings)
        why = reason.message if reason else _GOOD_REASONS[name] + failed_handler(outcome)
        result.verdict = self._verdict(name, sites, outcome.replay, why)
        result.reason = reason
        result.findings = [
            finding for finding in errors if finding.kind not in _GRADED and finding is not reason
        ]
        if name in ("hang", "crash", "wrong"):  # a dropped code may be how it came to that
            result.findings += [f for f in errors if f.kind == "unchecked_error" and run.returned]
        if name in ("reported", "leak", "crash") and run.dialect != "async":
            left = left_behind(run, outcome, subject.clean_alive)
            result.left_behind = [finding for finding in left if finding is not reason]
        if name not in ("hang", "crash"):
            result.take(survey, subject.every_point)
        return result

    def died(self, subject: Subject, death: Died | None = None) -> Trial:
        reason = death_finding(self._with_faults, death)
        sites = [Site(c.stack, f"{c.fault.kind} strikes here") for c in self.candidates]
        verdict = self._verdict("crash", sites, reason.replay, reason.message)
        return Trial(reason.replay, verdict, reason=reason, killed_its_process=True)

    def _verdict(self, name: VerdictName, sites: list[Site], token: str, why: str) -> Verdict:
        faults = self.faults
        second = (faults[1], sites[1]) if sites[1:] else (None, None)
        device = self.candidates[0].device
        return Verdict(name, faults[0], sites[0], token, why, second[0], second[1], device)


_GOOD_REASONS = {
    "reported": "the failure reached the caller",
    "recovered": "it finished, with no spoiled data and nothing more left alive",
}


def _with_lead(wrong: Finding, findings: list[Finding]) -> Finding:
    """If the program read spoiled data, that is very likely how its result went wrong."""
    tainted = next((finding for finding in findings if finding.kind == "tainted_read"), None)
    if tainted is None:
        return wrong
    return attrs.evolve(wrong, sites=(*tainted.sites, *wrong.sites), fix=tainted.fix)


def _list_once_told(survey: Survey, has_fired: Callable[[], bool]) -> Subscriber:
    """Recovery begins when the program hears of the first fault."""

    def listen(record: Record) -> None:
        failed = isinstance(record, CallRecord) and is_failure(record.name, record.code)
        told = isinstance(record, CallbackRecord) and record.kind == "exception_callback"
        if (failed or told) and has_fired():
            survey.listing = True

    return listen
