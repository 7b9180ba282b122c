"""A kernel's buffers, worked out once: programs launch the same kernel on them again and again."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from npusim.engine.thread import Waiters
from npusim.runtime.kernel import Kernel
from npusim.runtime.region import Array, BadAddress, Region
from npusim.trace.records import AccessMode

if TYPE_CHECKING:
    from npusim.runtime.device import Device

Buffers: TypeAlias = tuple[tuple[int, Region, AccessMode], ...]
"""The arguments that are buffers: their positions, regions and declared modes."""


class Binding:
    __slots__ = ("accesses", "arrays", "buffers", "device", "is_reused", "kernel", "watchers")

    def __init__(self, kernel: Kernel, buffers: Buffers) -> None:
        self.kernel = kernel
        self.buffers = buffers
        accesses = [region.access(mode) for _, region, mode in buffers]
        if kernel.spin_until is not None:
            accesses += [region.access("watch") for region in self.watched()]
        self.accesses = tuple(accesses)
        self.is_reused = False
        self.device: Device | None = None
        """Set while `arrays` are the buffers' very bytes, all on this device."""
        self.arrays: list[Array] = []
        self.watchers: list[Waiters] = []
        """Those to wake when the arrays have been written."""

    def watched(self) -> list[Region]:
        """What a kernel that spins looks at."""
        unwatched = self.kernel.unwatched
        return [region for position, region, _ in self.buffers if position not in unwatched]

    def open(self, device: Device, writing: bool) -> tuple[list[Array], list[Callable[[], None]]]:
        """The arrays, and the functions to call once they have been written."""
        arrays, stores = [], []
        for _, region, mode in self.buffers:
            home = region.allocation.space.device
            if home is not device and home not in device.peers:
                where = (
                    "host memory" if home is None else f"on device {home.id}, no peer of this one"
                )
                raise BadAddress(f"{region.allocation.label} is {where}")
            if writing and mode != "read":
                array, store = region.open()
                arrays.append(array)
                stores.append(store)
            else:
                arrays.append(region.read())
        return arrays, stores

    def keep(self, device: Device, arrays: list[Array]) -> None:
        """For the next launch, if they will stay valid until one of the buffers is freed."""
        for (_, region, _), array in zip(self.buffers, arrays, strict=True):
            if region.allocation.space.device is not device or not region.is_in_place:
                return
            if (array.shape, array.dtype) != (
                region.shape,
                region.dtype,
            ):  # as `x.shape = ...` does
                return
        self.device, self.arrays = device, arrays
        self.watchers = [r.allocation.watchers for _, r, mode in self.buffers if mode != "read"]
        for _, region, _ in self.buffers:
            region.allocation.add_viewer(self)

    def drop_views(self) -> None:
        self.device, self.arrays = None, []
