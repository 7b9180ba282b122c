"""Takes each record's accesses through the checks on memory, in the order that they need."""

from __future__ import annotations

from collections.abc import Callable

from npusim.checks.bounds import report_out_of_bounds
from npusim.checks.history import touch_pinned
from npusim.checks.lifetime import Lifetimes
from npusim.checks.mappings import Mappings, from_and_to
from npusim.checks.order import Order
from npusim.checks.race import WORD, Races
from npusim.checks.uninitialized import Uninitialized
from npusim.trace.recorder import Recorder
from npusim.trace.records import Access, CallRecord, Record, TaskRecord


class MemoryChecks:
    def __init__(
        self,
        recorder: Recorder,
        order: Order,
        on_race: Callable[[Record], None],
    ) -> None:
        self._report = recorder.report
        self._on_race = on_race
        self._lifetimes = Lifetimes(recorder)
        self._mappings = Mappings(recorder)
        self._reserved = self._mappings.ranges
        self._uninitialized = Uninitialized(recorder)
        self.races = Races(recorder, order, self._raced)

    def _raced(self, record: Record, access: Access) -> None:
        self._uninitialized.excuse(access.buffer)
        self._on_race(record)

    def task(self, record: TaskRecord) -> None:
        if record.state == "done" and record.kind != "memcpy":
            if rest := touch_pinned(record, record.accesses):
                self.unpinned(record, rest)
        elif record.state in ("done", "failed"):
            self._use(record, record.accesses, is_copy=record.kind == "memcpy" and not record.code)
        else:  # it touched nothing; what it should have written is poison's business
            for access in record.accesses:
                if access.mode in ("write", "update"):
                    self._uninitialized.write(access)

    def unpinned(self, record: TaskRecord, accesses: tuple[Access, ...]) -> None:
        """Check them in full. Those that have come before skip all but the race check from now."""
        self._use(record, accesses, is_copy=False)
        for access in accesses:
            if not access.is_repeated:
                access.is_repeated = True
            elif (
                access.mode != "watch"
                and access.buffer not in self._reserved
                and access.block.address <= access.low < access.high
                and access.high <= access.block.address + access.block.size
                and not self._lifetimes.has_ended(access.block)
                and self._uninitialized.stays_written(access)
            ):
                self.races.pin(access)

    def call(self, record: CallRecord) -> None:
        first = record.accesses[0]
        if not record.code and record.code is not None and first.mode in ("read", "write"):
            self._use(record, record.accesses, is_copy=len(record.accesses) == 2)
            return
        if first.mode in ("map", "unmap"):
            self._remap(record, *record.accesses[:2])
        for access in record.accesses:
            if access.mode == "reserve":
                self._mappings.reserve(access)
            elif access.mode == "lend":
                self.races.unpin(access.buffer)
                self._uninitialized.lend(access)
            elif access.mode == "take_back" and access.lease is not None:
                self._lifetimes.end(record, access.lease.block)
            elif access.mode == "free":
                if record.name.startswith(("aclrtFree", "aclrtHostUnregister", "aclmdlUnload")):
                    self.races.touch(record, access)
                self._lifetimes.end(record, access.block)
                self._mappings.forget(access.buffer)
                self.races.forget(access.buffer)
                self._uninitialized.forget(access.buffer)
            elif access.mode not in ("lose", "map", "unmap"):
                # The call failed, perhaps for this reason.
                self._is_sound(record, access)

    def _remap(self, record: CallRecord, addresses: Access, pages: Access) -> None:
        self._uninitialized.move(*from_and_to(record.accesses))
        if addresses.mode == "unmap":
            self.races.touch(record, addresses)
            self._mappings.unmap(record, addresses, pages)
        else:  # through a second address, bytes can be written unseen
            for buffer in self._mappings.map(addresses, pages):
                self._uninitialized.excuse(buffer)

    def _use(self, record: Record, accesses: tuple[Access, ...], is_copy: bool) -> None:
        races, uninitialized = self.races, self._uninitialized
        for access in accesses:
            if access.mode == "watch" or (
                access.mode == "read" and races.has_signals and access.high - access.low <= WORD
            ):
                races.acquire(record, access)
        for access in accesses:
            if access.low == access.high:
                continue
            mode = access.mode
            if not self._is_sound(record, access):
                is_copy = False
            elif mode != "watch":
                races.touch(record, access)
            if mode != "write" and not is_copy:
                uninitialized.read(record, access)
        if is_copy:
            if not uninitialized.copy(record, *accesses):
                races.unpin(accesses[1].buffer)
            return
        for access in accesses:
            if access.mode != "read" and access.mode != "watch":
                uninitialized.write(access)

    def _is_sound(self, record: Record, access: Access) -> bool:
        inner = access.lease or access
        block = inner.block
        if self._lifetimes.any_ended and self._lifetimes.is_dead(record, access):
            self._uninitialized.excuse(access.buffer)
            return False
        if inner.low < block.address or inner.high > block.address + block.size:
            report_out_of_bounds(self._report, record, inner)
            self._uninitialized.excuse(access.buffer)
            return False
        if access.buffer in self._reserved and self._mappings.is_unmapped(record, access):
            self._uninitialized.excuse(access.buffer)
            return False
        return True
