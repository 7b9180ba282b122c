"""One run of an exploration, under each sort of schedule, and what is kept of it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeAlias

import attrs

from npusim.engine.choices import ChoiceKey, Schedule
from npusim.engine.steering import SteeredScheduler, Strategy
from npusim.search.strategies.exhaustive import Exhaustive
from npusim.search.strategies.pct import Pct
from npusim.session.options import Options
from npusim.session.run import Run, Target
from npusim.trace.findings import Finding, Line
from npusim.trace.recorder import Subscriber

Departures: TypeAlias = dict[ChoiceKey, int]


@attrs.frozen
class Program:
    target: Target
    options: Options

    def run(
        self, schedule: Schedule, strategy: Strategy | None = None, *subscribers: Subscriber
    ) -> Run:
        proven = self.options.proven_races or ()
        options = attrs.evolve(self.options, schedule=schedule, proven_races=proven)
        run = Run(options, subscribers, keep_log=False, strategy=strategy)
        run.scheduler.chooser.departures = {}
        return run


@attrs.frozen
class Trial:
    findings: list[Finding]
    seed: int | None = None
    departures: Departures = attrs.field(factory=dict)
    """Kept only if the run found something."""
    doubts: dict[int, tuple[int, frozenset[Line]]] = attrs.field(factory=dict)
    records: int = 0
    time: int = 0

    @property
    def killed_its_process(self) -> bool:
        return not self.records

    @property
    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)


def cause_of(finding: Finding) -> Hashable:
    """Findings of different runs with the same cause are one finding."""
    lines = [(site.file, site.line) for site in finding.sites]
    if finding.kind in ("race", "use_after_free"):
        return finding.kind, *sorted(lines)
    if finding.kind == "unfired_fault" or not lines:
        return finding.kind, finding.message.partition(" never fired")[0]
    return finding.kind, lines[0]


async def _play(program: Program, run: Run) -> Trial:
    findings = (await run.play(program.target)).findings
    chooser = run.scheduler.chooser
    departures = chooser.departures if findings and chooser.departures else {}
    return Trial(
        findings, chooser.seed, departures, run.checks.doubts, run.recorder.count, run.scheduler.now
    )


class _Job:
    def died(self, program: Program) -> Trial:
        message = f"the program killed its process, under {self!r}"
        fix = "look for `os._exit`, or a crash in native code; one job shows it in this process"
        return Trial([Finding("crash", "error", message, (), fix)])


@attrs.frozen
class Scheduled(_Job):
    """The nominal run, a seed, or given departures."""

    schedule: Schedule

    async def run(self, program: Program) -> Trial:
        return await _play(program, program.run(self.schedule))


@attrs.frozen
class Prioritized(_Job):
    seed: int
    expected_steps: int

    async def run(self, program: Program) -> Trial:
        return await _play(program, program.run(None, Pct(self.seed, self.expected_steps)))


class NextOrdering:
    """Each run of it goes on from the last, so it stays in this process."""

    def __init__(self) -> None:
        self.search = Exhaustive()
        self.has_more = True

    async def run(self, program: Program) -> Trial:
        self.search.begin()
        run = program.run(None, self.search, self.search)
        assert isinstance(run.scheduler, SteeredScheduler)
        self.search.scheduler = run.scheduler
        trial = await _play(program, run)
        self.has_more = self.search.finish()
        return trial
