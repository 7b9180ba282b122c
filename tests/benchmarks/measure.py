"""Timing, and the line that sets a figure beside its target."""

import gc
import os
import resource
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


def with_children():
    """Processor time, that of the processes that have been waited for included."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def cached_bytecode(folder):
    """An environment in which Python compiles each module once, as for an installed package."""
    env = {name: value for name, value in os.environ.items() if "BYTECODE" not in name}
    return env | {"PYTHONPYCACHEPREFIX": folder}


@attrs.frozen
class Figure:
    what: str
    ratio: float
    detail: str
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"

    @property
    def met(self):
        """None if it has no target."""
        if self.at_least is not None:
            return self.ratio >= self.at_least
        return None if self.at_most is None else self.ratio <= self.at_most

    def __str__(self):
        target = f"<= {self.at_most}" if self.at_least is None else f">= {self.at_least}"
        verdict = "" if self.met is None else f"target {target}: {'met' if self.met else 'MISSED'}"
        return f"{self.what:<76}{self.ratio:7.2f}{self.unit:<3}  {verdict:<23}  {self.detail}"
