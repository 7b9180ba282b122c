"""How soon each strategy finds the zoo's control-flow bugs. These are counts, not times."""

import statistics

import npusim
from tests.scenarios.zoo import CONTROL_FLOW

STRATEGIES = ("random", "pct", "overtake", "exhaustive", "mixed")
SEEDS, BUDGET = 11, 300


def first_failure(name, strategy, seed):
    result = npusim.explore(
        name, schedules=BUDGET, strategy=strategy, seed=seed, max_failures=1, max_polls=1_000
    )
    return result.first_failure or float("inf")


def figures():
    yield f"median schedules to the first failure, over {SEEDS} seeds (inf: none in {BUDGET})"
    yield f"  {'':<32}" + "".join(f"{strategy:>12}" for strategy in STRATEGIES)
    for name in CONTROL_FLOW:
        medians = [
            statistics.median(
                first_failure(name, strategy, seed)
                for seed in range(1 if strategy == "exhaustive" else SEEDS)
            )
            for strategy in STRATEGIES
        ]
        yield f"  {name:<32}" + "".join(f"{median:>12}" for median in medians)
