"""Turns the findings of a sweep's many runs into one for each cause."""

from __future__ import annotations

import attrs

from npusim.search.sweeping.trials import Trial
from npusim.search.verdict import WORST_FIRST, Verdict, where_struck
from npusim.trace.findings import Finding, Severity
from npusim.trace.stacks import place


@attrs.define
class _Cause:
    """A finding, with the first run that had it."""

    finding: Finding
    run: Verdict
    explains_the_verdict: bool
    severity: Severity
    output: str
    runs: int = 0

    @property
    def rank(self) -> int:
        if self.explains_the_verdict:
            return WORST_FIRST.index(self.run.verdict)
        return len(WORST_FIRST) + (self.severity == "warning")

    def summed_up(self) -> Finding:
        run, finding = self.run, self.finding
        after, struck = where_struck(run), [run.site]
        if run.second_fault and (second := run.second_site):
            after += f" and {run.second_fault.kind} at {place(second.stack)}"
            struck.append(second)
        verdict = f"{run.verdict} " if self.explains_the_verdict else ""
        more = f" (and in {self.runs - 1:,} more run{'s' * (self.runs > 2)})" * (self.runs > 1)
        shown = [site.stack for site in finding.sites]
        sites = [site for site in struck if site.stack not in shown]
        return attrs.evolve(
            finding,
            severity=self.severity,
            message=f"{verdict}after {after}{more}: {finding.message}",
            sites=(*sites, *finding.sites),
        )


class Causes:
    """Many faults meet one bug. Those that end at the same line give one finding."""

    def __init__(self) -> None:
        self._causes: dict[object, _Cause] = {}
        self._not_emulated: dict[str, Finding] = {}

    def add(self, trial: Trial) -> None:
        if (run := trial.verdict) is None:
            for finding in trial.findings:
                self._not_emulated.setdefault(finding.message, finding)
            return
        met = {}
        for finding in filter(None, [trial.reason, *trial.findings, *trial.left_behind]):
            explains = finding is trial.reason
            last = [site.stack for site in finding.sites[-1:]]
            key = explains and run.verdict, finding.kind, *last
            severity: Severity = "error" if explains else finding.severity
            cause = _Cause(finding, run, explains, severity, trial.output)
            met[key] = self._causes.setdefault(key, cause)
        for cause in met.values():
            cause.runs += 1

    def findings(self) -> list[Finding]:
        return [*(cause.summed_up() for cause in self._worst_first()), *self._not_emulated.values()]

    def output(self) -> str:
        return next((cause.output for cause in self._worst_first()), "")

    def _worst_first(self) -> list[_Cause]:
        return sorted(self._causes.values(), key=lambda cause: cause.rank)
