"""A kernel's buffers, worked out once: programs launch the same kernel on them again and again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from npusim.runtime.kernel import Kernel
from npusim.runtime.points import FOR_EVER
from npusim.runtime.region import Array, BadAddress, Region
from npusim.trace.records import AccessMode
from npusim.trace.repeat import Routine

if TYPE_CHECKING:
    from npusim.runtime.device import Device

Buffers: TypeAlias = tuple[tuple[int, Region, AccessMode], ...]
"""The arguments that are buffers: their positions, regions and declared modes."""


class Binding:
    __slots__ = (
        "accesses",
        "args",
        "buffers",
        "device",
        "duration",
        "kept",
        "kernel",
        "others",
        "routine",
    )

    def __init__(self, kernel: Kernel, buffers: Buffers) -> None:
        self.kernel = kernel
        self.buffers = buffers
        accesses = [region.access(mode) for _, region, mode in buffers]
        if kernel.spin_until is not None:
            accesses += [region.access("watch") for region in self.watched()]
        self.accesses = tuple(accesses)
        self.duration = (
            FOR_EVER if kernel._duration_ns is None or kernel._spins else kernel._duration_ns
        )
        """The longest that the kernel may hold its stream."""
        self.routine: Routine | None = None
        """Set when it is launched a second time."""
        self.args: tuple[Any, ...] = ()
        """Those of every launch, if they are all buffers. A long queue is quicker with one copy."""
        self.device: Device | None = None
        """Set while the arrays in `kept` are the buffers' very bytes, all on this device."""
        self.kept: tuple[Any, ...] = ()
        """The kernel's function, and its arguments."""
        self.others: Sequence[int] = ()
        """The positions of the arguments that are no buffers, and so may differ each time."""

    def watched(self) -> list[Region]:
        """What a kernel that spins looks at."""
        unwatched = self.kernel._unwatched
        return [region for position, region, _ in self.buffers if position not in unwatched]

    def open(
        self, device: Device, given: tuple[Any, ...], writing: bool
    ) -> tuple[list[Any], list[Callable[[], None]]]:
        """The arguments with arrays for buffers, and the functions to call after writing those."""
        args, stores = list(given), []
        for position, region, mode in self.buffers:
            home = region.allocation.space.device
            if home is not device and home not in device.peers:
                where = (
                    "host memory" if home is None else f"on device {home.id}, no peer of this one"
                )
                raise BadAddress(f"{region.allocation.label} is {where}")
            if writing and mode != "read":
                args[position], store = region.open()
                stores.append(store)
            else:
                args[position] = region.read()
        return args, stores

    def keep(self, device: Device, args: list[Any]) -> None:
        """For the next launch, if there is no more to the buffers than those arrays."""
        arrays: dict[int, Array] = {}
        for position, region, _ in self.buffers:
            array = arrays[position] = args[position]
            if region.allocation.space.device is not device or not region.is_in_place:
                return
            if array.shape != region.shape or array.dtype != region.dtype:
                return  # the kernel has set `x.shape`, say
        self.device = device
        self.kept = self.kernel.function, *map(arrays.get, range(len(args)))
        self.others = [position for position in range(len(args)) if position not in arrays]
        for _, region, _ in self.buffers:
            region.allocation.add_viewer(self)

    def run(self, device: Device, args: tuple[Any, ...]) -> bool:
        """Call the kernel on the arrays that were kept. False if there are none."""
        if self.device is not device:
            return False
        process = device.process
        process.in_kernel = True
        try:
            process.quietly(*(self._call_with(args) if self.others else self.kept))
        finally:
            process.in_kernel = False
        return True

    def _call_with(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        # Views, since another argument may lead this launch to set `x.shape`, say.
        call = [self.kept[0], *(None if each is None else each.view() for each in self.kept[1:])]
        for position in self.others:
            call[position + 1] = args[position]
        return tuple(call)

    def drop_views(self) -> None:
        self.device, self.kept = None, ()
