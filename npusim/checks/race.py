"""Two accesses to the same bytes, one of them a write or a free, with nothing to order them."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Collection

from npusim.checks.history import History, Touch
from npusim.checks.order import DEFAULT_STREAM, Order
from npusim.checks.wording import VERBS, both, issued, line_of, site_of, where
from npusim.trace.findings import Finding, Line, Severity, Site
from npusim.trace.recorder import Recorder
from npusim.trace.records import Access, Record, TaskRecord

_WORD = 8


class Races:
    def __init__(
        self,
        recorder: Recorder,
        order: Order,
        on_race: Callable[[Record, Access], None],
        proven: Collection[int] | None,
    ) -> None:
        """`proven` holds the `doubts` that another schedule has reversed; None outside a search."""
        self.doubts: dict[int, tuple[int, frozenset[Line]]] = {}
        """Races that a flag could explain, by fingerprint: that of the reverse, and the lines."""
        self.has_signals = False
        self._recorder = recorder
        self._order = order
        self._on_race = on_race
        self._proven = proven
        self._histories: dict[int, History] = {}
        self._counts: dict[tuple[object, ...], int] = {}
        self._reported: dict[tuple[str, object], Severity] = {}

    def signal_queued(self, record: Record) -> None:
        self.has_signals = True

    def acquire(self, record: Record, access: Access) -> None:
        """Whoever sees a value that was stored as a signal is ordered after the store."""
        if history := self._histories.get(access.buffer):
            writers = history.writers(access)
            if access.mode != "watch":
                writers = [writer for writer in writers if _is_signal(writer)]
            self._order.join(record, writers)

    def touch(self, record: Record, access: Access) -> None:
        history = self._histories.get(access.buffer)
        if history is None:
            history = self._histories[access.buffer] = History(access.block)
        count = 0
        if self._proven is not None:
            key = access.buffer, access.address, access.mode, record.line
            count = self._counts[key] = self._counts.get(key, 0) + 1
        touch = record, access, count
        for earlier in history.add(touch):
            if not _are_atomic(earlier, touch):
                self._conflict(earlier, touch)

    def forget(self, buffer: int) -> None:
        self._histories.pop(buffer, None)

    def _conflict(self, earlier: Touch, later: Touch) -> None:
        kind = "use_after_free" if later[1].mode == "free" else "race"
        cause = frozenset((record.file, record.line) for record, _, _ in (earlier, later))
        reported = self._reported.get((kind, cause))
        severity: Severity = "error"
        if reported != "error" and self._order.flag_could_order(earlier[0], later[0]):
            severity = "warning"
            if self._proven is not None:
                this_way = _fingerprint(earlier, later)
                self.doubts[this_way] = _fingerprint(later, earlier), cause
                severity = "error" if this_way in self._proven else "warning"
        if severity == "error":  # a mere doubt must neither excuse nor worsen another finding
            for record, access, _ in (earlier, later):
                self._on_race(record, access)
        if reported != severity:
            self._reported[kind, cause] = severity
            if reported is not None:
                self._recorder.retract(kind, cause)
            self._recorder.report(_finding(kind, severity, earlier, later), cause)


def _is_signal(record: Record) -> bool:
    return isinstance(record, TaskRecord) and record.kind == "write_value"


def _are_atomic(one: Touch, other: Touch) -> bool:
    """A value write is one store, so it may meet another, or a read of just that word."""
    return any(
        _is_signal(store[0])
        and (_is_signal(record) or (access.mode == "read" and access.high - access.low <= _WORD))
        for store, (record, access, _) in ((one, other), (other, one))
    )


def _fingerprint(first: Touch, second: Touch) -> int:
    """Names two accesses, in this order, in a way that holds from one schedule to the next."""
    # At one line the count follows the order, so only the threads can tell the two apart.
    alike = (first[0].line, first[1].mode) == (second[0].line, second[1].mode)
    names: list[object] = [first[1].buffer, first[1].block.made[1]]
    for record, access, count in (first, second):
        names += [os.path.basename(record.file), record.line, access.mode]
        names += [access.address - access.block.address, record.thread if alike else count]
    if alike:
        names += sorted((first[2], second[2]))
    return zlib.crc32(repr(names).encode(errors="replace"))


def _finding(kind: str, severity: Severity, earlier: Touch, later: Touch) -> Finding:
    (first, first_access, _), (second, access, _) = sorted(
        (earlier, later), key=lambda touch: issued(touch[0])
    )
    block = (access if access.mode == "free" else access.lease or access).block
    first_name, name = both(first, second)
    doing = VERBS[first_access.mode].rstrip("e") + "ing"
    message = f"{name} may {VERBS[access.mode]} {block.label} while {first_name} is {doing} it"
    sites = [site_of(first, first_access, second), site_of(second, access, first)]
    fix = _fix(first, second, access)
    owners = {each.lease.buffer for each in (first_access, access) if each.lease}
    if kind == "race" and len(owners) == 2:
        message += " for another owner"
        sites.append(Site(*block.made, "lends those bytes again"))
        fix = f"the pool lent memory that may still be in use; {fix}"
    if severity == "warning":
        message += ", unless the threads order them through a flag that npusim can't see"
        fix += ". If a flag does order them, `rt.signal()` is one that npusim sees"
    return Finding(kind, severity, message, tuple(sites), fix)


def _fix(first: Record, second: Record, access: Access) -> str:
    one, other = where(first, second), where(second, first)
    first_line, line = line_of(first, second), line_of(second, first)
    if not isinstance(first, TaskRecord):
        means = "a join, a queue, a signal or a lock"
        if access.mode == "free":
            return f"order the free at {line} after {first_line} with {means}"
        return f"order {one} and {other} with {means}, or give each its own memory"
    if isinstance(second, TaskRecord):
        fix = f"record an event on {one} after {first_line}, "
        fix += f"and make {other} wait for it before {line}"
        labels = first.clock.actor.label, second.clock.actor.label
        if labels.count(DEFAULT_STREAM) == 1 and first.device == second.device:
            fix += ". CUDA's legacy default stream would order them; this one orders nothing (S1)"
        return fix
    fix = f"before {line}, synchronize {one} or an event recorded on it"
    if second.thread != first.thread:
        fix += " (in a callback: make it a blocking one, on a stream that is ordered with the task)"
    if access.mode == "free":
        fix += ". CUDA's free would wait for the task; this one waits for nothing (M2)"
    elif second.name == "aclrtMemcpy":
        fix += (
            ". CUDA's synchronous copy would wait for the task; this one waits for no stream (M3)"
        )
    elif first.kind == "memcpy" and access.block.pinned:
        fix += ". A copy uses pinned memory when it runs, not when it is queued (M6)"
    return fix
