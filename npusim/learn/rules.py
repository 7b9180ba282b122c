"""What an exercise can demand of a run, besides its result. Each rule reads the run's records."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from npusim.trace.records import CallbackRecord, CallRecord, Record, TaskRecord

Records: TypeAlias = Sequence[Record]

_MAIN_THREAD = 1
_WAITS = ("aclrtSynchronize", "aclrtStreamQuery", "aclrtQueryEvent", "aclrtDestroyStream", "sleep")


class Complaint(NamedTuple):
    kind: str
    message: str
    fix: str
    at: Record | None = None


Rule: TypeAlias = Callable[[Records], Complaint | None]


def kernel_tasks(log: Records, state: str | None = None) -> list[TaskRecord]:
    tasks = (record for record in log if isinstance(record, TaskRecord))
    return [task for task in tasks if task.kind == "kernel" and state in (None, task.state)]


def launches(name: str, times: int) -> Rule:
    def rule(log: Records) -> Complaint | None:
        count = sum(task.name == name for task in kernel_tasks(log))
        if count >= times:
            return None
        message = f"the work takes {times} of kernel `{name}`, and the device was given {count}"
        return Complaint("missing_work", message, "keep the launches: the device must do the work")

    return rule


def host_runs_ahead(log: Records) -> Complaint | None:
    queued = [task.call for task in kernel_tasks(log)]
    for record in log if queued else ():
        between = min(queued) < record.seq < max(queued)
        if between and isinstance(record, CallRecord) and record.name.startswith(_WAITS):
            fix = "queue all the work first, and let the streams keep it in order"
            return Complaint("host_waits", "the host waits between two launches", fix, record)
    return None


def overlap(one: str, other: str) -> Rule:
    """For at least half of the shorter one, each time that either runs."""

    def share(a: TaskRecord, b: TaskRecord) -> float:
        together = min(a.time_ns, b.time_ns) - max(a.start_ns, b.start_ns)
        return together / max(1, min(a.time_ns - a.start_ns, b.time_ns - b.start_ns))

    def rule(log: Records) -> Complaint | None:
        tasks = [task for task in kernel_tasks(log, "done") if task.name in (one, other)]
        for task in reversed(tasks):
            if not any(each.name != task.name and share(task, each) >= 0.5 for each in tasks):
                message = f"kernels `{one}` and `{other}` don't run at the same time"
                fix = (
                    "put them on different streams, with nothing that makes one wait for the other"
                )
                return Complaint("no_overlap", message, fix, task)
        return None

    return rule


def inputs_come_by_queued_copies(log: Records) -> Complaint | None:
    uploaded: list[tuple[int, int]] = []
    for task in (record for record in log if isinstance(record, TaskRecord)):
        reads = [access for access in task.accesses if access.mode == "read"]
        if task.kind == "memcpy" and any(access.block.pinned for access in reads):
            uploaded += [(each.low, each.high) for each in task.accesses if each.mode == "write"]
        for read in reads if task.kind == "kernel" else ():
            if not any(low <= read.low and read.high <= high for low, high in uploaded):
                message = (
                    f"the input of `{task.name}` didn't come by a queued copy of pinned memory"
                )
                return Complaint("no_queued_copy", message, "keep `stream.memcpy`", task)
    return None


def read_in_callbacks(times: int) -> Rule:
    def rule(log: Records) -> Complaint | None:
        inside: dict[int | None, int] = {}
        readers = set()
        for record in log:
            if isinstance(record, CallbackRecord):
                inside[record.thread] = record.seq if record.phase == "begin" else 0
            elif isinstance(record, CallRecord) and inside.get(record.thread) and record.accesses:
                readers.add(inside[record.thread])
        if len(readers) >= times:
            return None
        message = f"{len(readers)} of the {times} results were read in a callback"
        return Complaint("no_callback", message, "queue a callback after each batch, to read it")

    return rule


def nothing_runs_after_a_failure(log: Records) -> Complaint | None:
    failed = [task.time_ns for task in kernel_tasks(log, "failed")]
    for task in kernel_tasks(log, "done") if failed else ():
        if task.start_ns >= failed[0]:
            message = f"kernel `{task.name}` ran after another had failed"
            return Complaint("ran_on", message, "have the stream stop at a failure", task)
    return None


def launched_by_a_worker(log: Records) -> Complaint | None:
    for task in kernel_tasks(log):
        if task.thread == _MAIN_THREAD:
            message = f"kernel `{task.name}` is launched by the main thread"
            return Complaint("no_worker", message, "leave the launch on the worker thread", task)
    return None


def failures_are_looked_into(log: Records) -> Complaint | None:
    failed = kernel_tasks(log, "failed")
    if not failed:
        return None
    if not any(isinstance(r, CallbackRecord) and r.kind == "exception_callback" for r in log):
        message = f"kernel `{failed[0].name}` failed, and no exception callback heard of it"
        return Complaint("not_heard", message, "call `rt.on_exception` before it can", failed[0])
    if not any(r.name == "aclrtGetErrorVerbose" and r.seq > failed[0].seq for r in log):
        message = f"kernel `{failed[0].name}` failed, and the device was not asked about its health"
        return Complaint("not_asked", message, "call `rt.error_verbose(0)`", failed[0])
    return None
