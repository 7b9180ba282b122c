"""Turns the findings of a sweep's many runs into one for each cause."""

from __future__ import annotations

import attrs

from npusim.search.sweeping.trials import Trial
from npusim.search.verdict import WORST_FIRST, Verdict
from npusim.trace.findings import Finding, place


@attrs.define
class _Cause:
    """A finding, with the first run that had it."""

    finding: Finding
    run: Verdict
    explains_the_verdict: bool
    runs: int = 0

    @property
    def rank(self) -> int:
        graded = self.explains_the_verdict
        return WORST_FIRST.index(self.run.verdict) if graded else len(WORST_FIRST)

    def summed_up(self) -> Finding:
        run, finding = self.run, self.finding
        pairs = (run.fault, run.site), (run.second_fault, run.second_site)
        struck = [(fault.kind, site) for fault, site in pairs if fault and site]
        after = " and ".join(f"{kind} at {place((s.file, s.line))}" for kind, s in struck)
        verdict = f"{run.verdict} " if self.explains_the_verdict else ""
        more = f" (and in {self.runs - 1:,} more run{'s' * (self.runs > 2)})" * (self.runs > 1)
        shown = [(site.file, site.line) for site in finding.sites]
        sites = [site for _, site in struck if (site.file, site.line) not in shown]
        return attrs.evolve(
            finding,
            severity="error",
            message=f"{verdict}after {after}{more}: {finding.message}",
            sites=(*sites, *finding.sites),
        )


class Causes:
    """Many faults meet one bug. Those that end at the same line give one finding."""

    def __init__(self) -> None:
        self._causes: dict[object, _Cause] = {}

    def add(self, trial: Trial) -> None:
        if (run := trial.verdict) is None:
            return
        met = {}
        for finding in filter(None, [trial.reason, *trial.findings]):
            explains = finding is trial.reason
            last = [(site.file, site.line) for site in finding.sites[-1:]]
            key = explains and run.verdict, finding.kind, *last
            met[key] = self._causes.setdefault(key, _Cause(finding, run, explains))
        for cause in met.values():
            cause.runs += 1

    def findings(self) -> list[Finding]:
        return [cause.summed_up() for cause in sorted(self._causes.values(), key=lambda c: c.rank)]
