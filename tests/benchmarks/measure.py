"""Timing, and the line that sets a figure beside its target."""

import gc
import time

import attrs

ROUNDS = 5


def best_times(*works, rounds=ROUNDS, clock=time.process_time):
    """The least time that each work took. They take turns, so that noise strikes all alike."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for index, work in enumerate(works):
            gc.collect()
            start = clock()
            work()
            best[index] = min(best[index], clock() - start)
    return best


@attrs.frozen
class Figure:
    what: str
    ratio: float
    detail: str
    at_least: float | None = None
    at_most: float | None = None

    def __str__(self):
        verdict = ""
        if self.at_least is not None:
            met = self.ratio >= self.at_least
            verdict = f"target >= {self.at_least}: {'met' if met else 'MISSED'}"
        if self.at_most is not None:
            met = self.ratio <= self.at_most
            verdict = f"target <= {self.at_most}: {'met' if met else 'MISSED'}"
        return f"{self.what:<66}{self.ratio:6.2f}x  {verdict:<22}  {self.detail}"
