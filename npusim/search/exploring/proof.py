"""Looks for the proof of each race that a plain flag could explain.

The checks can't see flags, so two accesses that nothing visible orders give only a warning: a
*doubt*. Seeing them in both orders would prove nothing, since any lock allows that. The proof is
one run in which both are under way at the same time. Chance seldom gives that run, so we make it,
as RaceFuzzer does (Sen, PLDI 2008):

1. Repeat the run that had the doubt, and note when each of the two accesses came.
2. Run it again, but hold the earlier access back until the later one is due. A thread is held at
   the start of its call, and a task finishes late.
3. If a flag orders the two, the later access waits, and nothing is found. If not, it comes during
   the hold, and the ordinary checks call that an error. That run's token is the proof.

Whether a flag protects an access can depend on the schedule and on the round of a loop. So a doubt
is tried again when later runs show it, less and less often, and one run holds many rounds.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from npusim.engine.steering import SLEEP_SLACK
from npusim.search.exploring.holds import Hold, HoldAtAwait, Moment, Survey, Surveyed
from npusim.search.exploring.trials import Doubt, Subject, Trial, racing_stacks
from npusim.search.workers import Workers
from npusim.trace.stacks import Stack

_Stacks: TypeAlias = tuple[Stack, Stack]
"""Those of the earlier access and of the later one."""
_Pairs: TypeAlias = list[tuple[Moment, Moment]]

_HOLDS_FOR_A_DOUBT = 3
"""The most runs that one survey leads to, for each pair of stacks."""
_MARGIN = 20_000
"""Nanoseconds by which the later access may be late, on top of an eighth of the gap."""
# A doubt is tried again only while proofs have taken fewer runs than this.
_FREE_RUNS = 16
_SHARE_OF_OTHER_RUNS = 1 / 3


class Prover:
    def __init__(self, subject: Subject, workers: Workers, seed: int) -> None:
        self.runs = 0
        """Those made for proofs."""
        self._subject = subject
        self._workers = workers
        self._random = random.Random(seed).random
        self._other_runs = 0
        self._sightings: Counter[Doubt] = Counter()
        self._next_try: dict[Doubt, int] = {}
        self._tries: Counter[_Stacks] = Counter()
        self._proved: set[frozenset[Stack]] = set()

    @property
    def has_untried_doubts(self) -> bool:
        return any(not self._tries[doubt.stacks] for doubt in self._open(self._sightings))

    def with_proofs(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        """Each trial, and after it the runs that its doubts lead to."""
        for trial in trials:
            self._other_runs += 1
            self._sightings.update(iter(trial.doubts))
            yield self._noted(trial)
            if due := self._due(trial):
                for each in self._try(trial, due):
                    self.runs += 1
                    each.is_for_a_proof = True
                    yield self._noted(each)
                self._tries.update(due)

    def _noted(self, trial: Trial) -> Trial:
        errors = (finding for finding in trial.findings if finding.severity == "error")
        self._proved.update(map(racing_stacks, errors))
        return trial

    def _open(self, doubts: Iterable[Doubt]) -> list[Doubt]:
        return [doubt for doubt in doubts if frozenset(doubt.stacks) not in self._proved]

    def _due(self, trial: Trial) -> list[_Stacks]:
        may_retry = self.runs < _FREE_RUNS + self._other_runs * _SHARE_OF_OTHER_RUNS
        due: dict[_Stacks, None] = {}
        for doubt in self._open(trial.doubts):
            sightings = self._sightings[doubt]
            is_time = may_retry and sightings >= self._next_try.get(doubt, 0)
            if is_time or not self._tries[doubt.stacks]:
                self._next_try[doubt] = 2 * sightings
                due[doubt.stacks] = None
        return list(due)

    def _try(self, trial: Trial, due: list[_Stacks]) -> Iterator[Trial]:
        schedule = trial.departures if trial.seed is None else trial.seed
        (survey,) = self._workers.map(self._subject, [Survey(schedule)])
        yield survey
        if not isinstance(surveyed := survey.result, Surveyed):
            return
        pairs: dict[_Stacks, _Pairs] = {stacks: [] for stacks in due}
        for earlier, later in _nearest(surveyed.pairs):
            pairs.get((earlier.stack, later.stack), []).append((earlier, later))
        for stacks in due:
            holds = _holds(surveyed, pairs[stacks], is_exact=self._tries[stacks] % 2 == 1)
            holds.sort(key=lambda _: self._random())
            for hold in holds[:_HOLDS_FOR_A_DOUBT]:
                if frozenset(stacks) not in self._proved:
                    yield from self._run(hold)

    def _run(self, job: Hold | HoldAtAwait) -> Iterator[Trial]:
        (trial,) = self._workers.map(self._subject, [job])
        yield trial
        if isinstance(trial.result, HoldAtAwait):
            yield from self._run(trial.result)


def _nearest(pairs: _Pairs) -> Iterable[tuple[Moment, Moment]]:
    """Of a loop's rounds only the first: if that waits for the access, so do the others."""
    nearest: dict[object, tuple[Moment, Moment]] = {}
    for earlier, later in pairs:
        nearest.setdefault((earlier, later.stack, later.actor), (earlier, later))
    return nearest.values()


def _holds(surveyed: Surveyed, pairs: _Pairs, is_exact: bool) -> list[Hold]:
    """Runs that between them hold back the earlier access of each pair.

    A run holds only one thread or stream, so that the others keep their times. It takes as many
    rounds as fit in the time by which any strategy may delay a step; a longer hold has its own run.
    With a margin, a third access may come in the hold and hide the second, so tries alternate.
    """
    holds: list[Hold] = []
    filling: dict[str, tuple[Hold, int]] = {}
    """By actor: the run that is being filled, and the sum of its delays."""
    for earlier, later in pairs:
        gap = later.end - earlier.end
        delay = gap + (1 if is_exact else gap // 8 + _MARGIN)
        hold, total = filling.get(earlier.actor, (None, 0))
        if hold is None or total + delay > SLEEP_SLACK:
            departures, total = dict(surveyed.departures), 0
            holds.append(hold := Hold(departures, earlier.actor, later.end, surveyed.failed_calls))
        late = surveyed.departures.get(earlier.choice, 0) + delay
        hold.departures[earlier.choice] = max(late, hold.departures.get(earlier.choice, 0))
        filling[earlier.actor] = hold, total + delay
    return holds
