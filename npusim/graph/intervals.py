"""A map from stretches of addresses to what was last put there."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Intervals(Generic[T]):
    def __init__(self, empty: T) -> None:
        self._starts = [-(1 << 80)]
        self._items = [empty]

    def within(self, low: int, high: int) -> list[T]:
        first = bisect.bisect_right(self._starts, low) - 1
        return self._items[first : bisect.bisect_left(self._starts, high)]

    def everything(self) -> list[T]:
        return self._items

    def put(self, low: int, high: int, item: T) -> None:
        first, stop = self._cut(low), self._cut(high)
        self._starts[first:stop], self._items[first:stop] = [low], [item]

    def update(self, low: int, high: int, function: Callable[[T], T]) -> None:
        first, stop = self._cut(low), self._cut(high)
        self._items[first:stop] = map(function, self._items[first:stop])

    def _cut(self, address: int) -> int:
        index = bisect.bisect_left(self._starts, address)
        if index == len(self._starts) or self._starts[index] != address:
            self._starts.insert(index, address)
            self._items.insert(index, self._items[index - 1])
        return index
