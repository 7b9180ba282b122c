"""The three parts of virtual memory: addresses, pages, and a mapping that joins them (M9)."""

from __future__ import annotations

from npusim.runtime.allocator import AddressSpace, Allocation, Bytes
from npusim.trace.findings import Line, place

GRANULE = 2 << 20


def in_granules(size: int) -> int:
    return -(-size // GRANULE) * GRANULE


class Reservation(Allocation):
    """Addresses with no bytes of their own. Regions find those through its mappings."""

    noun = "address range"

    def __init__(
        self, space: AddressSpace, id: int, name: str | None, made: Line, address: int, size: int
    ) -> None:
        super().__init__(space, id, name, made, address, size)
        self.end = address
        self.limit = address + in_granules(size)
        self.mappings: dict[int, Mapping] = {}
        self.unmapped: dict[tuple[int, int], Line] = {}
        """Where each stretch was last unmapped, oldest first."""

    def why_unreachable(self, low: int, high: int) -> str:
        if self.death is not None or low < self.address or self.limit < high:
            return super().why_unreachable(low, high)
        while holders := self.space.covering(low, low + 1):
            low = holders[0].end
        what = f"byte {low - self.address} of {self.label}"
        for (start, end), line in reversed(self.unmapped.items()):
            if start <= low < end:
                return f"{what} was unmapped at {place(line)}"
        return f"{what} has never been mapped"


class Physical(Allocation):
    """Pages, which keep their contents wherever they are mapped, or if nowhere."""

    noun = "physical memory"

    def __init__(
        self, space: AddressSpace, id: int, name: str | None, made: Line, size: int
    ) -> None:
        super().__init__(space, id, name, made, 0, in_granules(size))
        self.end = self.size
        self.mappings = 0


class Mapping(Allocation):
    """To findings and faults it is just a part of its reservation."""

    noun = Reservation.noun

    def __init__(
        self, home: Reservation, made: Line, span: range, physical: Physical, offset: int
    ) -> None:
        super().__init__(home.space, home.id, home.name, made, span.start, len(span))
        self.end = span.stop
        self.block, self.watchers = home.block, physical.watchers
        self.home = home
        self.physical = physical
        self.offset = offset

    def bytes(self, low: int, high: int, overwriting: bool = False) -> Bytes:
        shift = self.offset - self.address
        pages = self.physical.bytes(low + shift, high + shift, overwriting)
        return pages[self.offset : self.offset + self.size]
