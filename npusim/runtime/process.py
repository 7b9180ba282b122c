"""The state that all threads of the emulated process share."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NoReturn

import attrs

from npusim.engine import polling
from npusim.engine.endings import Halted
from npusim.engine.scheduler import Scheduler
from npusim.runtime.allocator import AddressSpace
from npusim.runtime.device import Device
from npusim.runtime.dtypes import quiet_caller
from npusim.runtime.exception_callbacks import ExceptionCallbacks
from npusim.runtime.points import FaultHooks
from npusim.runtime.profile import Profile
from npusim.runtime.retries import report_endless_retry
from npusim.support.units import SECOND
from npusim.trace.findings import Finding, Severity, Site
from npusim.trace.recorder import Recorder
from npusim.trace.records import CallRecord
from npusim.trace.stacks import Stack

if TYPE_CHECKING:
    from npusim.runtime.errors import Failure
    from npusim.runtime.handle import Handle
    from npusim.runtime.host import HostThread
    from npusim.runtime.recovery import AbortCallback
    from npusim.runtime.task import Task


_BLOCKED_SHOWN = 5


@attrs.frozen
class Limits:
    """Where a run that doesn't end by itself is stopped."""

    max_tasks: int = 1_000_000
    max_records: int = 5_000_000
    max_polls: int = polling.DEFAULT_BUDGET


class Process:
    def __init__(
        self,
        scheduler: Scheduler,
        recorder: Recorder,
        profile: Profile,
        physical_devices: Sequence[int],
        limits: Limits,
    ) -> None:
        self.scheduler = scheduler
        self.recorder = recorder
        self.profile = profile
        self.limits = limits
        self.call_time = round(profile.call_time * SECOND)
        self.task_latency = round(profile.task_latency * SECOND)
        self.op_timeout = round(profile.op_timeout * SECOND)
        self.wait_timeout: int | None = None
        self.host_memory = AddressSpace(None, scheduler.chooser.seed or 0)
        self.devices = [Device(self, *ids) for ids in enumerate(physical_devices)]
        self.hosts: dict[int, HostThread] = {}
        """The living threads."""
        self.outer_error = sys.exception()
        """One that our caller is handling, and so none of the program's."""
        self.report_threads = 0
        self.alive: dict[Handle, Device | None] = {}
        """What the program has to release, each with the device that it would die with."""
        self.abort_callbacks: list[AbortCallback] = []
        self.watched_devices: dict[int | None, Device] = {}
        """Those that have been in a state in which they refuse calls."""
        self.last_returned: tuple[CallRecord, Failure] | None = None
        """The last call that handed over a failure of the device."""
        self.last_refused: CallRecord | None = None
        """The last call that failed by itself, and not by a timeout."""
        self.exception_callbacks = ExceptionCallbacks(self)
        self.faults: FaultHooks | None = None
        self.quiet_calls: set[str] = set()
        """Calls that have been made before, and that no fault or device has an eye on."""
        self.tasks_left = limits.max_tasks
        self.max_records = limits.max_records
        self.stream_depth = profile.stream_depth
        # For the report on a fault that never fired.
        self.calls_made: dict[str, None] = {}
        self.kernels_run: dict[str, None] = {}
        self.in_kernel = False
        self.quietly = quiet_caller()
        """Calls a kernel: a core computes on junk, and overflows, without a word."""
        self.on_task: list[Callable[[Task], None]] = []
        """Told of each task as it is queued."""
        # What aclInit sets up (L1, E7). A scenario needs no aclInit.
        self.default_device: int | None = None
        self.shared_messages: deque[str] | None = None
        self._numbers: dict[str, int] = {}

    def restart(self) -> None:
        """Be as a new process, but for the threads, the fault hooks and the ids given out."""
        kept = self.hosts, self.faults, self._numbers
        physical = [device.physical_id for device in self.devices]
        Process.__init__(self, self.scheduler, self.recorder, self.profile, physical, self.limits)
        self.hosts, self.faults, self._numbers = kept

    def number(self, noun: str) -> int:
        """Counts events, buffers and the like from 1, for their ids."""
        self._numbers[noun] = number = self._numbers.get(noun, 0) + 1
        return number

    def watch_device(self, device: Device) -> None:
        self.watched_devices[device.id] = device
        self.quiet_calls.clear()

    def report(
        self,
        kind: str,
        severity: Severity | Literal["diagnosis"],
        message: str,
        fix: str,
        *sites: tuple[Stack, str],
        cause: object = None,
    ) -> None:
        """A "diagnosis" is a warning, unless the program then fails."""
        placed = tuple(Site(stack, what) for stack, what in sites if stack)
        finding = Finding(kind, "error" if severity == "error" else "warning", message, placed, fix)
        self.recorder.report(finding, cause, escalates=severity == "diagnosis")

    def stop_at_limit(self, noun: str, limit: int, stack: Stack) -> NoReturn:
        report_endless_retry(self)
        # Busy threads can keep a run going for ever while the one that would end it is stuck.
        blocked = [
            (host.awaited[0], f"{host.label} is still waiting for {host.awaited[1].what}")
            for host in self.hosts.values()
            if host.awaited
            and host.thread.wait
            and host.thread.wait.deadline is None
            and not host.thread.daemon
        ]
        self.report(
            "limit",
            "error",
            f"the run was stopped at its limit of {limit:,} {noun}",
            f"if the program is meant to run this long, raise --max-{noun} (`max_{noun}=`)",
            (stack, "was running"),
            *blocked[:_BLOCKED_SHOWN],
        )
        self.scheduler.halt(Halted())
