"""Lists where faults can strike in one run, each place as the fault that strikes just there."""

from __future__ import annotations

import glob
from collections.abc import Iterable, Sequence

import attrs

from npusim.faults.catalogue import KINDS
from npusim.faults.fault import Fault
from npusim.faults.injector import Armed
from npusim.faults.point import FaultPoint
from npusim.trace.stacks import NOWHERE, Stack

SAMPLES_A_LINE = 5


@attrs.frozen
class Candidate:
    probe: Fault
    nth: int
    stack: Stack
    device: int | None

    @property
    def fault(self) -> Fault:
        return self.probe._only_match(self.nth)


class Survey:
    """Counts matches with the injector's own rules, so that `nth` finds the same point again."""

    def __init__(self, kinds: Sequence[str], listing: bool = True) -> None:
        self.candidates: list[Candidate] = []
        self.listing = listing
        """False while points are only counted."""
        self._kinds = [KINDS[name] for name in kinds]
        self._probes: dict[tuple[str, str], list[Armed]] = {}

    def __call__(self, point: FaultPoint) -> None:
        key = point.sort, point.name.casefold()
        if key not in self._probes:
            self._probes[key] = list(self._probes_for(point))
        for probe in self._probes[key]:
            before = probe.matched
            probe.counts(point)
            worthwhile = probe.kind.swept_where
            if self.listing and probe.matched > before and (not worthwhile or worthwhile(point)):
                assert point._record is not None
                stack = point._record.stack
                self.candidates.append(
                    Candidate(probe.fault, probe.matched, stack, point.device_id)
                )

    def _probes_for(self, point: FaultPoint) -> Iterable[Armed]:
        is_kernel = point.sort == "kernel"
        selector = {"kernel": glob.escape(point.name)} if is_kernel else {"call": point.name}
        for kind in self._kinds:
            if kind.strikes(point.sort, point.name):
                yield Armed(Fault(kind.name, **selector, **kind.swept_with), kind, "", NOWHERE)


def sample(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Of each fault at each line: the first, the last, a few evenly between, and every device."""
    groups: dict[tuple[Fault, Stack], list[int]] = {}
    for index, candidate in enumerate(candidates):
        groups.setdefault((candidate.probe, candidate.stack), []).append(index)
    kept: set[int] = set()
    for group in groups.values():
        last = len(group) - 1
        spaced = [group[step * last // (SAMPLES_A_LINE - 1)] for step in range(SAMPLES_A_LINE)]
        # Even steps can keep time with a loop over the devices, and so never meet some.
        struck, missed = {candidates[index].device for index in spaced}, dict[object, list[int]]()
        for index in group:
            if (device := candidates[index].device) not in struck:
                missed.setdefault(device, []).append(index)
        kept.update(spaced, (passes[len(passes) // 2] for passes in missed.values()))
    return [candidates[index] for index in sorted(kept)]
