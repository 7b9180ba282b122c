"""Happens-before: what each record is ordered after, as vector clocks.

A clock holds, for each thread and stream, the number of its last record that is known. Clocks are
never changed, only replaced, so most records share their predecessor's at no cost. A clock hangs
on its record, and so lives just as long as the runtime can still order something after it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from npusim.trace.records import CallRecord, Record, ReplayedCall, TaskRecord

DEFAULT_STREAM = "the default stream"

_REMEMBERED_JOINS = 256
_SLOTS_TRIED = 4


class Actor:
    """A thread or a stream."""

    __slots__ = ("clock", "is_thread", "label", "last", "slot")

    def __init__(self, slot: int, is_thread: bool, label: str, known: NDArray[np.uint32]) -> None:
        self.slot = slot
        self.is_thread = is_thread
        self.label = label
        self.clock = Clock(self, known, None)
        self.last: Record | None = None
        """A stream's last task; a thread's end."""


class Clock:
    __slots__ = ("actor", "caller", "known")

    def __init__(self, actor: Actor, known: NDArray[np.uint32], caller: Clock | None) -> None:
        self.actor = actor
        self.known = known
        """Leaves out the record itself and the call that queued it, which change too often."""
        self.caller = caller
        """A stream's: the clock of the thread whose tasks it is running."""


def is_ordered(earlier: Record, later: Record) -> bool:
    slot, clock = earlier.clock.actor.slot, later.clock
    if slot == clock.actor.slot:
        return True
    if (
        type(later) is TaskRecord
        and earlier.seq <= later.queued_by.seq
        and slot == clock.caller.actor.slot
    ):
        return True
    return slot < len(clock.known) and bool(clock.known.item(slot) >= earlier.seq)


def _learn(known: NDArray[np.uint32], record: Record) -> None:
    slot = record.clock.actor.slot
    if known.item(slot) < record.seq:
        known[slot] = record.seq


class Order:
    def __init__(self) -> None:
        self.threads: dict[int | None, Actor] = {}
        self.streams: dict[tuple[int | None, int | None], Actor] = {}
        self._stream_names: dict[tuple[int | None, int | None], str] = {}
        self._slots = 0
        self._thread_slots: list[int] = []
        self._ended: dict[bool, list[Actor]] = {True: [], False: []}
        self._nothing = np.zeros(8, np.uint32)
        self._host_joins: deque[Record] = deque(maxlen=_REMEMBERED_JOINS)

    def task(self, record: TaskRecord) -> None:
        stream = self.streams.get((record.device, record.stream)) or self._new_stream(record)
        call = record.queued_by
        if call.clock is not stream.clock.caller:
            known = call.clock.known  # shared, if the thread has waited for all that it has run
            if isinstance(stream.last, TaskRecord) and not is_ordered(stream.last, call):
                known = self._merged(stream.clock.known, known)
                _learn(known, stream.last.queued_by)
            stream.clock = Clock(stream, known, call.clock)
        record.clock, stream.last = stream.clock, record
        if record.links:
            self._join(record, record.links)

    def host(self, record: Record, links: tuple[Record, ...]) -> None:
        thread = self.threads.get(record.thread) or self._new_thread(record, links)
        record.clock = thread.clock
        if links:
            self._join(record, links)

    def join(self, record: Record, learned: Sequence[Record]) -> None:
        """Order the record after these too, which only the checks can know of."""
        if learned:
            record.note(also_after=[link.seq for link in learned])
            self._join(record, learned)

    def _join(self, record: Record, links: Sequence[Record]) -> None:
        """Order the record, and all that its actor does later, after these."""
        clock, known, merged = record.clock, None, None
        for link in links:
            if is_ordered(link, record):
                continue
            if known is None or link.clock.known is not merged:
                merged = link.clock.known
                known = self._merged(clock.known if known is None else known, merged)
            _learn(known, link)
            if type(link) is TaskRecord:
                _learn(known, link.queued_by)
        if known is not None:
            actor = clock.actor
            record.clock = actor.clock = Clock(actor, known, clock.caller)
            if actor.is_thread:
                self._host_joins.append(record)

    def flag_could_order(self, earlier: Record, later: Record) -> bool:
        """Could threads have ordered them by means that we can't see, such as a plain flag?

        Yes if some thread knew that `earlier` was over before the last thing that any thread did
        to bring `later` about.
        """
        if len(self._thread_slots) < 2:
            return False
        cause = later.seq
        if type(later) is TaskRecord:
            known = later.clock.known
            slots = [slot for slot in self._thread_slots if slot < len(known)]
            cause = max(later.queued_by.seq, int(known[slots].max(initial=0)))
        if earlier.clock.actor.is_thread:
            return earlier.seq < cause
        for join in reversed(self._host_joins):
            if join.seq < earlier.seq:
                return False
            if join.seq <= cause and is_ordered(earlier, join):
                return True
        return len(self._host_joins) == _REMEMBERED_JOINS and earlier.seq < cause

    def stream_made(self, record: CallRecord) -> None:
        name = (record.detail or {}).get("name")
        label = f"stream {record.stream}" if name is None else f"`{name}`"
        self._stream_names[record.device, record.stream] = label

    def stream_ended(self, record: Record) -> None:
        self._stream_names.pop((record.device, record.stream), None)
        if stream := self.streams.pop((record.device, record.stream), None):
            self._ended[False].append(stream)

    def graph_ended(self, record: CallRecord) -> None:
        for number in (record.detail or {})["streams"]:
            if stream := self.streams.pop((record.device, number), None):
                self._ended[False].append(stream)

    def thread_ended(self, record: Record) -> None:
        thread = self.threads.pop(record.thread)
        thread.last = record
        self._ended[True].append(thread)

    def _new_stream(self, record: TaskRecord) -> Actor:
        key = record.device, record.stream
        label = self._stream_names.get(key, DEFAULT_STREAM)
        if isinstance(record.queued_by, ReplayedCall):
            label = record.queued_by.lane
        self.streams[key] = stream = self._new_actor(False, label, record.queued_by)
        return stream

    def _new_thread(self, record: Record, links: tuple[Record, ...]) -> Actor:
        name = (getattr(record, "detail", None) or {}).get("name", record.thread)
        thread = self._new_actor(True, f"thread `{name}`", links[0] if links else None)
        self.threads[record.thread] = thread
        return thread

    def _new_actor(self, is_thread: bool, label: str, parent: Record | None) -> Actor:
        # One that comes wholly after an ended one can carry on in its slot, so clocks stay short.
        ended = self._ended[is_thread]
        for index in range(len(ended) - 1, max(-1, len(ended) - 1 - _SLOTS_TRIED), -1):
            old = ended[index]
            known = () if parent is None else parent.clock.known
            if old.slot < len(known) and old.last and known[old.slot] >= old.last.seq:
                return Actor(ended.pop(index).slot, is_thread, label, self._nothing)
        self._slots += 1
        if self._slots > len(self._nothing):
            self._nothing = np.zeros(2 * len(self._nothing), np.uint32)
        if is_thread:
            self._thread_slots.append(self._slots - 1)
        return Actor(self._slots - 1, is_thread, label, self._nothing)

    def _merged(self, one: NDArray[np.uint32], other: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """A new array, with room for every slot."""
        if len(one) == len(other) == len(self._nothing):
            return np.maximum(one, other)
        merged = self._nothing.copy()
        merged[: len(one)] = one
        np.maximum(merged[: len(other)], other, out=merged[: len(other)])
        return merged
