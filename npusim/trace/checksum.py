"""A short fingerprint of a run, which can also say roughly where two runs first differ.

It has one character for each of a thinning series of records, and four for the whole run. Lines
are left out, so that adding a comment to a program doesn't spoil its replay tokens.
"""

from __future__ import annotations

import string
import zlib

from npusim.trace.records import Record

_DIGITS = string.ascii_letters + string.digits
_WHOLE = 4


class Checksum:
    def __init__(self) -> None:
        self._marks: list[Record] = []
        self._sums: list[int] = []

    def mark(self, record: Record) -> int:
        """Take in a record, whose time stands for those before it. Gives the next one wanted."""
        text = f"{record.name} {record.thread} {getattr(record, 'code', None)} {record.time_ns}"
        self._sums.append(zlib.crc32(text.encode(errors="replace"), sum(self._sums[-1:])))
        self._marks.append(record)
        return record.seq + 1 + record.seq // 2

    def text(self, whole_run: str) -> str:
        whole = zlib.crc32(whole_run.encode(errors="replace"), sum(self._sums[-1:]))
        values = [*self._sums, *(whole >> 8 * place for place in range(_WHOLE))]
        return "".join(_DIGITS[value % len(_DIGITS)] for value in values)

    def divergence(self, ours: str, theirs: str) -> tuple[Record | None, Record | None]:
        """The last record known to agree, and the first known to differ."""
        agreed = 0
        while agreed < min(len(ours), len(theirs)) - _WHOLE and ours[agreed] == theirs[agreed]:
            agreed += 1
        marks: list[Record | None] = [None, *self._marks, None]
        return marks[agreed], marks[agreed + 1]
