"""The runs that look for the proof of a race. proof.py says why, and decides which to make.

Each is an ordinary run under a schedule of departures, so its replay token needs nothing special.
An `Observer` watches it, and notes for each access which choice would hold that access back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import attrs

from npusim.engine.choices import ChoiceKey, Schedule, holder
from npusim.engine.steering import SLEEP_SLACK
from npusim.search.exploring.trials import (
    Departures,
    Subject,
    Trial,
    cause_of,
    play,
    racing_sites,
    try_apart,
)
from npusim.session.run import Run, Target
from npusim.trace.findings import Finding
from npusim.trace.records import CallRecord, Record, TaskRecord
from npusim.trace.stacks import Stack


class Moment(NamedTuple):
    """One access of a run."""

    stack: Stack
    start: int
    end: int
    choice: ChoiceKey
    """To delay it: the hold of a thread's call, or the lateness of the step that ends a task."""

    @property
    def actor(self) -> str:
        return self.choice[0]


class Observer:
    def __init__(self, run: Run) -> None:
        self.moments: dict[int, Moment] = {}
        """By the number of the record."""
        self.doubts: list[tuple[int, int]] = []
        """The numbers of two accesses that only a flag could order, the earlier first."""
        self.failed_calls: dict[Stack, int] = {}
        """When a call first failed or timed out, at each place where one did."""
        self.resumes: dict[ChoiceKey, tuple[ChoiceKey, int]] = {}
        """By a thread's hold: the step by which it came back from its last wait."""
        self._scheduler = run.scheduler
        self._calls: Counter[str] = Counter()
        self._steps: dict[str, tuple[ChoiceKey, int]] = {}
        """By actor: the choice of its latest step's lateness, and when that was made."""
        chooser = run.scheduler.chooser
        chooser.varies, chooser.on_choice = True, self._choice
        run.recorder.subscribe(self._see)

    def doubt(self, earlier: Record, later: Record) -> None:
        self.doubts.append((earlier.seq, later.seq))

    def _choice(self, choice: ChoiceKey) -> None:
        (actor, kind, _), current = choice, self._scheduler.current
        keeps_the_turn = current is not None and current.key == actor and current.wait is None
        if kind == "turn" and not keeps_the_turn:
            self._steps[actor] = choice, self._scheduler.now
        elif kind == "hold" and current is not None and current.key in self._steps:
            self.resumes[choice] = self._steps[current.key]

    def _see(self, record: Record) -> None:
        if isinstance(record, TaskRecord):
            if step := self._steps.get(f"stream {record.device}.{record.stream}"):
                self._keep(record, step[0])
        elif isinstance(record, CallRecord):
            actor = holder(f"thread {record.thread}", record.name)
            self._keep(record, (actor, "hold", self._calls[actor]))
            self._calls[actor] += 1
            if record.code or (record.detail or {}).get("timed_out"):
                self.failed_calls.setdefault(record.stack, record.time_ns)

    def _keep(self, record: TaskRecord | CallRecord, choice: ChoiceKey) -> None:
        if record.accesses:
            self.moments[record.seq] = Moment(record.stack, record.start_ns, record.time_ns, choice)

    def pairs(self) -> list[tuple[Moment, Moment]]:
        known = self.moments
        return [(known[a], known[b]) for a, b in self.doubts if a in known and b in known]


async def _observe(
    subject: Subject, schedule: Schedule, conclude: Callable[[Run, Observer, Trial], Trial]
) -> Trial:
    """Only what `conclude` keeps counts: a long hold may make any program miss a deadline."""

    async def work(target: Target) -> Trial:
        run = subject.run(schedule)
        observer = Observer(run)
        return conclude(run, observer, await play(target, run, observer.doubt))

    trial = await try_apart(subject, work)
    return Trial([]) if trial.killed_its_process else trial


class _Job:
    def died(self, subject: Subject) -> Trial:
        return Trial([])


@attrs.frozen
class Surveyed:
    """A schedule, and the accesses that only a flag could order in it."""

    departures: Departures
    pairs: list[tuple[Moment, Moment]]
    failed_calls: frozenset[Stack]


@attrs.frozen
class Survey(_Job):
    """Repeats a run that had doubts, since ordinary runs don't pay for an observer."""

    schedule: Schedule

    async def run(self, subject: Subject) -> Trial:
        return await _observe(subject, self.schedule, self._conclude)

    def _conclude(self, run: Run, seen: Observer, trial: Trial) -> Trial:
        departures = run.scheduler.chooser.departures or {}
        return Trial([], result=Surveyed(departures, seen.pairs(), frozenset(seen.failed_calls)))


@attrs.frozen
class Hold(_Job):
    """The surveyed schedule, with some accesses of one thread or stream held back."""

    departures: Departures
    actor: str
    expected: int
    """When the first of the accesses that it waits for came in the survey."""
    failed_calls: frozenset[Stack]
    """Those of the survey."""

    async def run(self, subject: Subject) -> Trial:
        return await _observe(subject, self.departures, self._conclude)

    def _conclude(self, run: Run, seen: Observer, trial: Trial) -> Trial:
        proofs = [(each, held) for each in trial.findings if (held := self._held_in(each, seen))]
        trial = attrs.evolve(trial, findings=[finding for finding, _ in proofs], doubts={})
        if not proofs or run.scheduler.driver.blocks_anywhere:
            return trial
        _, held = proofs[0]
        if held.choice not in seen.resumes:  # it is a task
            return trial
        choice, since = seen.resumes[held.choice]
        departures = {key: value for key, value in self.departures.items() if key != held.choice}
        departures[choice] = departures.get(choice, 0) + held.end - since
        trial.findings = [finding for finding, moment in proofs if moment is held]
        return Trial([], result=HoldAtAwait(departures, held, trial))

    def _held_in(self, finding: Finding, seen: Observer) -> Moment | None:
        """The access that was held, if the finding is a race that the hold has fairly proved."""
        sides = [seen.moments[s.seq] for s in racing_sites(finding) if s.seq in seen.moments]
        if finding.severity != "error" or len(sides) != 2:
            return None
        held, other = sorted(sides, key=lambda side: (side.actor != self.actor, side.start))
        # A program that tires of waiting for the held access may skip ahead to its clean-up.
        # As in the other strategies, we don't blame it for a timeout that we have caused.
        has_given_up = other.end < self.expected - SLEEP_SLACK or any(
            time <= other.start and stack not in self.failed_calls
            for stack, time in seen.failed_calls.items()
        )
        return held if held.actor == self.actor and not has_given_up else None


@attrs.frozen
class HoldAtAwait(_Job):
    """Confirms a proof in a scenario, which may rely on its threads switching only at `await`.

    `if cache.is_open: buffer.write(...)` is one step there, and a hold splits it. So the thread is
    delayed at its last `await` instead. If it still makes the access, after the other one, nothing
    in that step was guarding it.
    """

    departures: Departures
    held: Moment
    proof: Trial

    async def run(self, subject: Subject) -> Trial:
        return await _observe(subject, self.departures, self._conclude)

    def _conclude(self, run: Run, seen: Observer, trial: Trial) -> Trial:
        cause = cause_of(self.proof.findings[0])
        errors = [f for f in trial.findings if f.severity == "error" and cause_of(f) == cause]
        if errors:
            return attrs.evolve(trial, findings=errors, doubts={})
        is_overtaken = any(
            later.choice == self.held.choice and earlier.end > self.held.start
            for earlier, later in seen.pairs()
        )
        return self.proof if is_overtaken else Trial([])
