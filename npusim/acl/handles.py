"""The numbers by which a program knows its streams, events and the like. None is used twice."""

from __future__ import annotations

from npusim.runtime.handle import Handle

_FIRST = 0x11F0_0000_0000
_STEP = 64
_DEAD_ONES_KEPT = 65_536


class Handles:
    def __init__(self) -> None:
        self.by_number: dict[int, Handle] = {}
        self._numbers: dict[Handle, int] = {}
        self._next = _FIRST
        self._prune_at = _DEAD_ONES_KEPT

    def number(self, handle: Handle | None) -> int:
        if handle is None:
            return 0
        if (number := self._numbers.get(handle)) is None:
            if len(self._numbers) >= self._prune_at:
                self._forget_the_dead()
            number = self._numbers[handle] = self._next
            self.by_number[number] = handle
            self._next += _STEP
        return number

    def _forget_the_dead(self) -> None:
        """A use of one is still refused, but the report no longer says where it died."""
        for handle in [each for each in self._numbers if each.death is not None]:
            del self.by_number[self._numbers.pop(handle)]
        self._prune_at = 2 * len(self._numbers) + _DEAD_ONES_KEPT
