"""A kernel's task, which runs it on real bytes (F1, S9, M7)."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npusim.engine.endings import Crashed
from npusim.runtime.binding import Binding
from npusim.runtime.device_fault import CoreError
from npusim.runtime.host import Awaited
from npusim.runtime.kernel import Kernel, Trap
from npusim.runtime.region import BadAddress, Region
from npusim.runtime.task import Task, TaskError
from npusim.support.units import nanoseconds, show_time
from npusim.trace.records import AccessMode
from npusim.trace.stacks import Stack, place

_NOTHING: Sequence[Callable[[], None]] = ()


class Launch(Task):
    __slots__ = ("args", "binding")

    kind = "kernel"
    wait_state = "running"

    def __init__(self, binding: Binding, args: tuple[Any, ...], timeout: int | None) -> None:
        kernel = binding.kernel
        Task.__init__(
            self, kernel.name, binding.accesses, kernel._spins, timeout, kernel._duration_ns
        )
        self.binding = binding
        self.args = args

    @property
    def kernel(self) -> Kernel:
        return self.binding.kernel

    @property
    def label(self) -> str:
        return f"kernel `{self.name}`"

    def regions(self) -> list[tuple[Region, AccessMode]]:
        return [(region, mode) for _, region, mode in self.binding.buffers]

    def exception(self, reason: str) -> TaskError:
        core = self.kernel._core
        return TaskError(core.exception, reason, core.fault, CoreError.SOFTWARE)

    def timed_out(self) -> TaskError:
        core, limit = self.kernel._core, show_time(self.timeout or 0)
        reason = f"it ran past the operator timeout of {limit} (modelled)"
        if self.waits:
            reason += f", spinning on {self.awaited().what}"
            self._explain_spin(limit)
        return TaskError(core.timeout, reason, core.fault, CoreError.UNKNOWN)

    def _explain_spin(self, limit: str) -> None:
        inputs = [region.allocation for region in self.binding.watched()]
        self.stream.process.report(
            "spin_timeout",
            "diagnosis",
            f"{self.label} spun on {self.awaited().what} until the operator timeout, "
            f"{limit} (modelled), and its condition never came true",
            "write what it waits for from another stream or the host; a task behind it can't",
            (self.call.stack, "launches it"),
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
        for _, region, _ in self.binding.buffers:
            region.watch(self.stream)
        return False

    def awaited(self) -> Awaited:
        labels = [region.allocation.label for region in self.binding.watched()]
        return Awaited(
            " and ".join(dict.fromkeys(labels)) or "a condition that no buffer can change"
        )

    def duration(self) -> int:
        seconds = self.kernel._duration_of
        assert seconds is not None
        try:
            duration: int = self.call_on_arrays(
                lambda *args: nanoseconds("duration", seconds(*args)), writing=False
            )
        except TaskError as error:
            self.doom = error
            return self.stream.process.task_latency
        return duration

    def run(self) -> None:
        try:
            has_run = self.binding.run(self.stream.device, self.args)
        except Exception as error:
            raise self._failure_of(error) from None
        if not has_run:
            self.call_on_arrays(self.binding.kernel.function, writing=True)

    def call_on_arrays(self, function: Callable[..., Any], writing: bool) -> Any:
        """Call the kernel, or another function of its arguments, as the core would."""
        binding, device = self.binding, self.stream.device
        process, stores = device.process, _NOTHING
        process.in_kernel = True
        try:
            args, stores = binding.open(device, self.args, writing)
            result = process.quietly(function, *args)
            if writing and binding.kernel._unread_outputs:
                self._warn_of_lost_results(result, args)
            if binding.routine is not None and writing and binding.device is None:
                binding.keep(device, args)
            return result
        except Exception as error:
            raise self._failure_of(error) from None
        finally:
            process.in_kernel = False
            for store in stores:
                store()

    def _warn_of_lost_results(self, result: object, args: list[Any]) -> None:
        """A kernel that only takes time may ignore its outputs, but then it computes nothing."""
        kernel = self.binding.kernel
        is_new_array = isinstance(result, np.ndarray) and not any(
            result is arg or np.may_share_memory(result, arg)  # an empty array shares none
            for arg in args
            if isinstance(arg, np.ndarray)
        )
        for name, use in kernel._unread_outputs.items():
            if use == "only assigned" or is_new_array:
                does = "returns an array" if use == "none" else f"assigns to the name `{name}`"
                code = kernel.function.__code__
                self.stream.process.report(
                    "unwritten_output",
                    "warning",
                    f"{self.label} {does}, which leaves its output `{name}` as it was",
                    f"write into the array, as in `{name}[...] = result`",
                    (Stack.at(code.co_filename, code.co_firstlineno), "declares it"),
                    (self.call.stack, "launches it"),
                    cause=(code, name),
                )

    def fails_with(self, error: Exception) -> None:
        """Its kernel has already been called, and raised this."""
        self.doom = self._failure_of(error)

    def _failure_of(self, error: Exception) -> TaskError:
        """What the core makes of an exception in the kernel."""
        if isinstance(error, TaskError):
            return error
        if isinstance(error, BadAddress):
            return error.fault or self.exception(str(error))
        if isinstance(error, Trap | IndexError):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            what = "trap" if isinstance(error, Trap) else "index out of range"
            said = f": {error}" if str(error) else ""
            # A stand-in written in C brings its own line.
            where = place(
                getattr(error, "stack", None) or Stack.at(frame.filename, frame.lineno or 0)
            )
            return self.exception(f"{what} at {where}{said}")
        # The user's own bug: it must not surface in whichever call the host is making.
        error.add_note(f"in {self.label}, launched at {place(self.call.stack)}")
        return self.stream.scheduler.halt(Crashed(error, None))
