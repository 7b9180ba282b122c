"""Ranges of addresses: a map from each address to a small dict, and the ranges that a mask sets."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

K = TypeVar("K")


class IntervalMap(Generic[K]):
    """Neighbouring addresses with equal dicts are kept as one interval."""

    def __init__(self, summarize: Callable[[Mapping[K, Any]], int]) -> None:
        """Each interval also keeps a number made from its dict, so that many are quick to scan."""
        self._summarize = summarize
        self._starts = [-(1 << 65), 1 << 65]
        self._values: list[Mapping[K, Any]] = [{}, {}]
        self._summaries = [summarize({})] * 2

    def at(self, address: int) -> tuple[int, int, Mapping[K, Any]]:
        index = bisect_right(self._starts, address) - 1
        return self._starts[index], self._starts[index + 1], self._values[index]

    def trimmed(self, low: int, high: int) -> tuple[int, int]:
        """The range, less the addresses at its two ends whose dicts are empty."""
        (_, stop, first), (start, _, last) = self.at(low), self.at(high - 1)
        return low if first else stop, high if last else start

    def summaries(self, low: int, high: int) -> tuple[set[int], int]:
        """Those of the intervals from `low` up to `high`, and where the first interval ends."""
        first = bisect_right(self._starts, low)
        found = set(self._summaries[first - 1 : bisect_left(self._starts, high, first)])
        return found, self._starts[first]

    def overlapping(self, low: int, high: int) -> list[tuple[int, int, Mapping[K, Any]]]:
        """The intervals that have an address from `low` up to `high`, each whole."""
        starts, values = self._starts, self._values
        indices = range(bisect_right(starts, low) - 1, bisect_left(starts, high))
        return [(starts[index], starts[index + 1], values[index]) for index in indices]

    def update(
        self, low: int, high: int, change: Callable[[Mapping[K, Any]], Mapping[K, Any]]
    ) -> bool:
        """`change` gives a new dict for an old one. False if nothing is different."""
        starts, values = self._starts, self._values
        first, stop = self._split_at(low), self._split_at(high)
        old = values[first:stop]
        values[first:stop] = new = [change(value) for value in old]
        self._summaries[first:stop] = map(self._summarize, new)
        for index in range(stop, max(first, 1) - 1, -1):
            if values[index] == values[index - 1]:
                del starts[index], values[index], self._summaries[index]
        return new != old

    def _split_at(self, address: int) -> int:
        index = bisect_left(self._starts, address)
        if self._starts[index] != address:
            self._starts.insert(index, address)
            self._values.insert(index, self._values[index - 1])
            self._summaries.insert(index, self._summaries[index - 1])
        return index


def true_ranges(mask: NDArray[np.bool_], most: int, least_gap: int = 1) -> list[tuple[int, int]]:
    """Ranges that cover every true item. To keep to `most`, the shortest gaps are covered too."""
    if not mask.any():
        return []
    edges = np.flatnonzero(mask[1:] != mask[:-1]) + 1
    edges = np.concatenate([[0] * int(mask[0]), edges, [len(mask)] * int(mask[-1])]).astype(int)
    starts, stops = edges[::2], edges[1::2]
    gaps = starts[1:] - stops[:-1]
    kept = np.flatnonzero(gaps >= least_gap)
    if len(kept) >= most:
        kept = np.sort(kept[np.argsort(-gaps[kept], kind="stable")[: most - 1]])
    lows, highs = [int(starts[0]), *starts[kept + 1].tolist()], stops[kept].tolist()
    return list(zip(lows, [*highs, int(stops[-1])], strict=True))
