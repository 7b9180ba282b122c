"""The accesses to one buffer that a later access could still conflict with."""

from __future__ import annotations

from bisect import bisect_right
from typing import TypeAlias

from npusim.checks.order import is_ordered
from npusim.trace.extents import overlap
from npusim.trace.records import Access, Block, Record

Touch: TypeAlias = tuple[Record, Access, int]
"""An access, its record, and how many like it came before (counted only in a search)."""


class _Cell:
    """Bytes that have all had the same contiguous accesses."""

    __slots__ = ("reads", "write")

    def __init__(self, write: Touch | None, reads: dict[int, Touch]) -> None:
        self.write = write
        self.reads = reads
        """Since that write: the last of each thread and stream."""


class History:
    __slots__ = ("_cells", "_end", "_starts", "_strided")

    def __init__(self, block: Block) -> None:
        self._starts = [block.address]
        self._cells = [_Cell(None, {})]
        self._end = block.address + block.size
        # Cutting a column into cells would take one a row, so these are kept whole: by actor,
        # oldest first.
        self._strided: dict[int, dict[tuple[object, ...], Touch]] = {}

    def add(self, touch: Touch) -> list[Touch]:
        """Keep the access, and give the earlier ones that conflict and aren't ordered before it."""
        record, access, _ = touch
        writes, slot = access.mode != "read", record.clock.actor.slot
        first, stop = self._span(access, cut=access.is_contiguous)
        cells, found = self._cells, []
        for index in range(first, stop):
            cell = cells[index]
            if cell.write is not None and not is_ordered(cell.write[0], record):
                found.append(cell.write)
            if writes:
                for read in cell.reads.values():
                    if not is_ordered(read[0], record):
                        found.append(read)
            elif access.is_contiguous:
                cell.reads[slot] = touch
        for touches in self._strided.values():
            for old in reversed(touches.values()):
                if is_ordered(old[0], record):
                    break
                if (writes or old[1].mode != "read") and overlap(old[1], access):
                    found.append(old)

        if not access.is_contiguous:
            own = self._strided.setdefault(slot, {})
            key = writes, access.address, access.shape, access.strides, access.itemsize
            own.pop(key, None)
            own[key] = touch
            return [old for old in found if overlap(old[1], access)]
        if writes and first < stop:
            cell = cells[first]
            cell.write = touch
            cell.reads.clear()
            if stop > first + 1:
                del cells[first + 1 : stop], self._starts[first + 1 : stop]
            if self._strided and len(cells) == 1:
                self._strided.clear()
        return found

    def writers(self, access: Access) -> list[Record]:
        """The records that last wrote these bytes."""
        first, stop = self._span(access, cut=False)
        writes = [cell.write for cell in self._cells[first:stop] if cell.write is not None]
        for touches in self._strided.values():
            writes += [old for old in touches.values() if old[1].mode != "read"]
        return [record for record, old, _ in writes if overlap(old, access)]

    def _span(self, access: Access, cut: bool) -> tuple[int, int]:
        """The cells that the access reaches, first cut at its ends if asked."""
        starts, low, high = self._starts, access.low, access.high
        if low <= starts[0] and high >= self._end:
            return 0, len(starts)
        low, high = max(low, starts[0]), min(high, self._end)
        if low >= high:
            return 0, 0
        first = bisect_right(starts, low) - 1
        if cut and starts[first] < low:
            first = self._cut(first, low)
        last = bisect_right(starts, high - 1, first) - 1
        if cut and high < (starts[last + 1] if last + 1 < len(starts) else self._end):
            self._cut(last, high)
        return first, last + 1

    def _cut(self, index: int, address: int) -> int:
        cell = self._cells[index]
        self._starts.insert(index + 1, address)
        self._cells.insert(index + 1, _Cell(cell.write, cell.reads.copy()))
        return index + 1
