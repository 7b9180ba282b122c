"""Launching a kernel, and running it on real bytes (F1, S9, M7)."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from npusim.engine.endings import Crashed
from npusim.runtime.device_fault import CoreError
from npusim.runtime.host import Awaited, HostThread
from npusim.runtime.kernel import Kernel, Trap
from npusim.runtime.region import BadAddress, Region
from npusim.runtime.stream import Stream
from npusim.runtime.submit import submit
from npusim.runtime.task import Task, TaskError
from npusim.support.units import nanoseconds, show_time
from npusim.trace.findings import place
from npusim.trace.records import Access, AccessMode

Buffers: TypeAlias = tuple[tuple[int, Region, AccessMode], ...]
"""The arguments that are buffers: their positions, regions and declared modes."""


class Launch(Task):
    __slots__ = ("args", "buffers", "kernel")

    kind = "kernel"
    wait_state = "running"

    def __init__(
        self, kernel: Kernel, args: tuple[Any, ...], buffers: Buffers, timeout: int
    ) -> None:
        accesses = accesses_of(kernel, buffers) if buffers else ()
        spins = kernel.spin_until is not None
        Task.__init__(self, kernel.name, accesses, spins, timeout, kernel.duration)
        self.kernel = kernel
        self.args = args
        self.buffers = buffers

    @property
    def label(self) -> str:
        return f"kernel `{self.name}`"

    def regions(self) -> list[tuple[Region, AccessMode]]:
        return [(region, mode) for _, region, mode in self.buffers]

    def exception(self, reason: str) -> TaskError:
        core = self.kernel.core
        return TaskError(core.exception, reason, core.fault, CoreError.SOFTWARE)

    def timed_out(self) -> TaskError:
        core, limit = self.kernel.core, show_time(self.timeout or 0)
        reason = f"it ran past the operator timeout of {limit} (modelled)"
        if self.waits:
            reason += f", spinning on {self.awaited().what}"
            self._explain_spin(limit)
        return TaskError(core.timeout, reason, core.fault, CoreError.UNKNOWN)

    def _explain_spin(self, limit: str) -> None:
        inputs = [region.allocation for region in _watched(self.kernel, self.buffers)]
        self.stream.process.report(
            "spin_timeout",
            "diagnosis",
            f"{self.label} spun on {self.awaited().what} until the operator timeout, "
            f"{limit} (modelled), and its condition never came true",
            "write what it waits for from another stream or the host; a task behind it can't",
            ((self.call.file, self.call.line), "launches it"),
            *((each.made, f"allocates {each.label}") for each in dict.fromkeys(inputs)),
        )

    def ready(self) -> bool:
        condition = self.kernel.spin_until
        assert condition is not None
        try:
            if self.call_on_arrays(lambda *args: bool(condition(*args)), writing=False):
                self.waits = False
                return True
        except TaskError as error:
            self.doom = error
            return True
        for _, region, _ in self.buffers:
            region.watch(self.stream)
        return False

    def awaited(self) -> Awaited:
        labels = [region.allocation.label for region in _watched(self.kernel, self.buffers)]
        return Awaited(
            " and ".join(dict.fromkeys(labels)) or "a condition that no buffer can change"
        )

    def duration(self) -> int:
        seconds = self.kernel.duration_of
        assert seconds is not None
        try:
            duration: int = self.call_on_arrays(
                lambda *args: nanoseconds("duration", seconds(*args)), writing=False
            )
        except TaskError as error:
            self.doom = error
            return self.stream.process.task_latency
        return duration

    def call_on_arrays(
        self, function: Callable[..., Any] | None = None, writing: bool = True
    ) -> Any:
        """Call the kernel, or another function of its arguments, as the core would."""
        process = self.stream.process
        process.in_kernel = True
        try:
            function = function or self.kernel.function
            return self._on_arrays(function, writing) if self.buffers else function(*self.args)
        except TaskError:
            raise
        except BadAddress as error:
            raise error.fault or self.exception(str(error)) from None
        except (Trap, IndexError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            what = "trap" if isinstance(error, Trap) else "index out of range"
            said = f": {error}" if str(error) else ""
            # A stand-in written in C brings its own line.
            where = place(getattr(error, "line", None) or (frame.filename, frame.lineno or 0))
            raise self.exception(f"{what} at {where}{said}") from None
        except Exception as error:
            # The user's own bug: it must not surface in whichever call the host is making.
            error.add_note(
                f"in {self.label}, launched at {place((self.call.file, self.call.line))}"
            )
            process.scheduler.halt(Crashed(error, None))
        finally:
            process.in_kernel = False

    run = call_on_arrays

    def _on_arrays(self, function: Callable[..., Any], writing: bool) -> Any:
        device, args, stores = self.stream.device, list(self.args), []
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
        try:
            # A core computes on junk, and overflows, without a word.
            with np.errstate(all="ignore"):
                return function(*args)
        finally:
            for store in stores:
                store()


def accesses_of(kernel: Kernel, buffers: Buffers) -> tuple[Access, ...]:
    accesses = [region.access(mode) for _, region, mode in buffers]
    if kernel.spin_until is not None:
        accesses += [region.access("watch") for region in _watched(kernel, buffers)]
    return tuple(accesses)


def _watched(kernel: Kernel, buffers: Buffers) -> list[Region]:
    return [region for position, region, _ in buffers if position not in kernel.unwatched]


def launch(
    host: HostThread, stream: Stream, kernel: Kernel, args: tuple[Any, ...], buffers: Buffers
) -> Task:
    process = host.process
    process.kernels_run[kernel.name] = None
    task = Launch(kernel, args, buffers, process.op_timeout)
    return submit(host, "aclrtLaunchKernel", stream, task, kernel.detail)
