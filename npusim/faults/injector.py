"""Watches a run's fault points, and fires each fault where its selectors say."""

from __future__ import annotations

import functools

import attrs

from npusim.engine.choices import WHEN_ASKED
from npusim.faults.fault import Fault, matches
from npusim.faults.kinds import KINDS
from npusim.runtime.call import Call
from npusim.runtime.points import TaskPoint
from npusim.runtime.process import Process
from npusim.runtime.stream import Stream
from npusim.runtime.task import Task
from npusim.support.bad_input import nearest
from npusim.support.units import SECOND
from npusim.trace.findings import Line
from npusim.trace.records import CallRecord, FaultRecord

_NOTICED = {None: None, "at_once": 0, "at_sync": WHEN_ASKED}
_LISTED = 40


@attrs.define(eq=False)
class _Armed:
    fault: Fault
    key: str
    line: Line
    matched: int = 0
    fired: int = 0

    def counts(self, device: int | None, stream: Stream | None) -> bool:
        """Count one more point of the right name; say whether the fault may fire there."""
        fault = self.fault
        if fault.device not in (None, device):
            return False
        if fault.stream is not None and (stream is None or not _is_named(stream, fault.stream)):
            return False
        self.matched += 1
        if fault.probability is not None or fault.at is not None:
            return not self.spent
        first = fault.nth or 1
        return first <= self.matched and (
            fault.times == "always" or self.matched < first + fault.times
        )

    @property
    def spent(self) -> bool:
        return self.fired == self.fault.times


def _is_named(stream: Stream, selector: int | str) -> bool:
    if isinstance(selector, int):
        return stream.id == selector
    return matches("default" if stream.is_default else stream.name or "", selector)


class Injector:
    def __init__(self, process: Process) -> None:
        self.fired: list[FaultRecord] = []
        self._process = process
        self._armed: list[_Armed] = []
        self._by_call: dict[str, list[_Armed]] = {}
        self._by_kernel: dict[str, list[_Armed]] = {}

    def arm(self, fault: Fault, line: Line = ("", 0)) -> None:
        self._armed.append(_Armed(fault, f"fault {len(self._armed) + 1}", line))
        self._by_call.clear()
        self._by_kernel.clear()
        self._process.quiet_calls.clear()
        self._process.faults = self

    def call_begins(self, call: Call) -> None:
        record = call.record
        if (candidates := self._by_call.get(record.name)) is None:
            candidates = self._by_call[record.name] = [
                armed
                for armed in self._armed
                if KINDS[armed.fault.kind].on_call and matches(record.name, armed.fault.call or "*")
            ]
        if not candidates:
            self._process.quiet_calls.add(record.name)
        # All of them count the call before one of them fails it.
        for armed in [each for each in candidates if each.counts(record.device, call.stream)]:
            if self._fires(armed, record, record.name):
                strike = KINDS[armed.fault.kind].on_call
                assert strike is not None
                strike(call, armed.fault)

    def task_queued(self, task: Task) -> None:
        if task.kind != "kernel":
            return
        if (candidates := self._by_kernel.get(task.name)) is None:
            candidates = self._by_kernel[task.name] = [
                armed
                for armed in self._armed
                if KINDS[armed.fault.kind].on_kernel
                and matches(task.name, armed.fault.kernel or "*")
            ]
        for armed in candidates:
            if armed.counts(task.stream.device.id, task.stream):
                task.point = task.point or TaskPoint(task)
                task.point.at_start.append(functools.partial(self._task_starts, armed, task.point))

    def _task_starts(self, armed: _Armed, point: TaskPoint) -> None:
        task = point.task
        if self._fires(armed, task.call, task.name):
            point.noticed = _NOTICED[armed.fault.noticed]
            strike = KINDS[armed.fault.kind].on_kernel
            assert strike is not None
            strike(task, armed.fault)

    def _fires(self, armed: _Armed, call: CallRecord, target: str) -> bool:
        fault, scheduler = armed.fault, self._process.scheduler
        if armed.spent or (fault.at is not None and scheduler.now < round(fault.at * SECOND)):
            return False
        if fault.probability is not None and not scheduler.chooser.chance(
            armed.key, fault.probability
        ):
            return False
        armed.fired += 1
        ids = call.thread, call.device, call.stream, call.task
        record = FaultRecord(
            fault.kind, scheduler.now, *ids, call.file, call.line, target, fault.as_table()
        )
        self._process.recorder.emit(record)
        self.fired.append(record)
        return True

    def report_unfired(self) -> None:
        kernels, calls = list(self._process.kernels_run), sorted(self._process.calls_made)
        ran = f"Kernels that ran: {_listing(kernels)}. Calls: {_listing(calls)}"
        for armed in self._armed:
            if armed.fired:
                continue
            fault = armed.fault
            why, fix = "it matched nothing", "name a kernel or call that ran"
            if armed.matched:
                why = f"it matched {armed.matched:,} time{'s' * (armed.matched != 1)}"
                fix = _later_fix(fault, armed.matched)
            elif fault.device is not None or fault.stream is not None:
                fix += ", on that device and stream"
            elif fault.kernel and (guess := nearest(fault.kernel, kernels)):
                late = "inject the fault before the launch"
                fix = late if matches(guess, fault.kernel) else f"did you mean kernel {guess!r}?"
            message = f"{fault!r} never fired: {why}. {ran}"
            self._process.report(
                "unfired_fault",
                "warning",
                message,
                fix,
                (armed.line, "injects it"),
                cause=armed.key,
            )


def _later_fix(fault: Fault, matched: int) -> str:
    if fault.probability is not None:
        return "raise `probability`, or try other seeds"
    if fault.at is not None:
        return "lower `at`: no match began at that modelled time or later"
    if (fault.nth or 1) > matched:
        return f"lower `nth` to {matched} or less"
    return "its match was skipped, aborted or failed before this fault could strike"


def _listing(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more or "none"
