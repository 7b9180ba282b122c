"""Spots polling, so that a log can count its repeats instead of showing them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import attrs

from npusim.trace.records import CallRecord, Record

_SHOWN_IN_FULL = 2
_LONGEST_CYCLE = 32


@attrs.frozen
class Fold:
    names: tuple[str, ...]
    times: int
    """How often the most frequent of its calls came again."""
    last: Record


class Folder:
    """A repeat is a call with the same thread, line and answer as a recent one, and no task since.

    Cycles aren't matched in order, since threads that poll side by side interleave irregularly.
    """

    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()
        self._folded: Counter[tuple[str, Hashable]] = Counter()
        self._last: Record | None = None

    def absorbs(self, record: Record) -> bool:
        if not isinstance(record, CallRecord) or record.task is not None:
            self._seen.clear()
            return False
        where = record.thread, record.device, record.stream, record.stack
        # Each wait for an event or a queue makes a new lock.
        detail = [item for item in (record.detail or {}).items() if item[0] != "lock"]
        key = record.name, (where, record.code, repr(detail))
        if self._seen[key] >= _SHOWN_IN_FULL:
            self._folded[key] += 1
            self._last = record
            return True
        if len(self._seen) > _LONGEST_CYCLE:
            self._seen.clear()
        self._seen[key] += 1
        return False

    def take(self) -> Fold | None:
        """What it has absorbed since it was last asked."""
        if self._last is None:
            return None
        names = tuple(dict.fromkeys(name for name, _ in self._folded))
        fold = Fold(names, max(self._folded.values()), self._last)
        self._folded.clear()
        self._last = None
        return fold
