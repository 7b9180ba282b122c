"""What a step touches, so that an exhaustive search can tell which steps commute.

Whatever is not known here to be harmless touches everything. That only costs extra runs.
"""

from __future__ import annotations

import dis
import types
from collections.abc import Iterable

import attrs
import numpy as np

from npusim.engine.thread import Thread
from npusim.runtime.event import RecordEvent, ResetEvent, WaitEvent
from npusim.runtime.kernel import Kernel
from npusim.runtime.launch import Launch
from npusim.runtime.notify import RecordNotify, WaitNotify
from npusim.runtime.stream import Stream
from npusim.trace.extents import overlap
from npusim.trace.records import Access, CallRecord, FaultRecord, HostRecord, Record, TaskRecord

PYTHON = "the program's own objects"

# They only queue a task, or change what no task looks at.
_HARMLESS = (
    "aclGetRecentErrMsg",
    "aclrtCreate",
    "aclrtCtxGet",
    "aclrtDestroyEvent",
    "aclrtDestroyNotify",
    "aclrtFree",
    "aclrtGet",
    "aclrtLaunch",
    "aclrtMalloc",
    "aclrtMemcpy",
    "aclrtMemset",
    "aclrtPeek",
    "aclrtProcessReport",
    "aclrtRecord",
    "aclrtResetEvent",
    "aclrtSetCurrentContext",
    "aclrtSetDevice",
    "aclrtSetOp",
    "aclrtStreamWaitEvent",
    "aclrtSubscribeReport",
    "aclrtValue",
    "aclrtWaitAndResetNotify",
)
# They wait for tasks. Their records say which, and those then come first in any order.
_WAITING = ("aclrtSynchronize", "aclrtDestroyStream", "aclrtDestroyContext", "aclrtResetDevice")
_CONSTANTS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, np.ufunc, type)


@attrs.define
class Footprint:
    reads: set[object] = attrs.field(factory=set)
    writes: set[object] = attrs.field(factory=set)
    memory: list[Access] = attrs.field(factory=list)
    everything: bool = False

    def conflicts(self, other: Footprint) -> bool:
        if self.everything or other.everything:
            return True
        if self.writes & other.writes or self.writes & other.reads or self.reads & other.writes:
            return True
        return any(
            (ours.mode not in ("read", "watch") or theirs.mode not in ("read", "watch"))
            and overlap(ours, theirs)
            for ours in self.memory
            for theirs in other.memory
        )


def before_step(machine: object) -> tuple[Footprint, CallRecord | None]:
    """What the machine's next step would touch, and the call that queued its task."""
    if not isinstance(machine, Stream) or not machine.queue:
        return Footprint(everything=True), None
    task, footprint = machine.queue[0], Footprint()
    footprint.everything = task.point is not None
    if task.kind in ("callback", "host_func"):
        footprint.writes.add(PYTHON)
    if isinstance(task, Launch) and _may_use_python(task):
        footprint.writes.add(PYTHON)
    if isinstance(task, RecordNotify | WaitNotify):
        footprint.writes.add(("notify", task.notify.id))
    if isinstance(task, RecordEvent | ResetEvent | WaitEvent) and task.event.kind == "sync":
        flag = footprint.reads if isinstance(task, WaitEvent) else footprint.writes
        flag.add(("flag", task.event.id))
    if isinstance(task, RecordEvent | ResetEvent):
        footprint.reads.add(("queried", task.event.id))
    if task.waits or (isinstance(task, Launch) and task.kernel.duration_of):
        footprint.memory += [a for a in task.accesses if a.mode != "write"]
    return footprint, task.call


def add_records(footprint: Footprint, records: Iterable[Record]) -> None:
    """Add what the step was seen to do."""
    for record in records:
        footprint.memory += getattr(record, "accesses", ())
        if isinstance(record, TaskRecord):
            footprint.everything |= record.state != "done" or record.reason is not None
            footprint.reads.update([("progress", record.device, record.stream), "progress"])
        elif isinstance(record, FaultRecord):
            footprint.everything = True
        elif isinstance(record, CallRecord) and not isinstance(record, HostRecord):
            _add_call(footprint, record)


def add_wait(footprint: Footprint, thread: Thread, records: Iterable[Record]) -> None:
    """Whether a wait for tasks blocks decides whether other threads get a turn meanwhile."""
    blocks = thread.wait is not None and thread.wait.on is not None
    if blocks and thread.owner.awaited[1].streams:
        footprint.writes.add("progress")
    for record in records:
        if record.name.startswith((*_WAITING, "aclrtMemcpyAsync")) and record.task is None:
            footprint.writes.add("progress")


def _add_call(footprint: Footprint, record: CallRecord) -> None:
    # A look at progress "writes", and progress "reads": tasks don't conflict with each other.
    name = record.name
    if name == "aclrtStreamQuery":
        footprint.writes.add(("progress", record.device, record.stream))
    elif name == "aclrtQueryEventStatus" and record.detail:
        footprint.writes.add(("queried", record.detail.get("event")))
    elif name.endswith(("Force", "AbortCallback")) or not name.startswith(_HARMLESS + _WAITING):
        footprint.everything = True
    footprint.everything |= bool(record.code) and name != "aclrtProcessReport"


def _may_use_python(task: Launch) -> bool:
    """Does the kernel see more than buffers and constants, such as a list that it logs to?"""
    kernel, buffers = task.kernel, {position for position, _, _ in task.buffers}
    plain = [arg for position, arg in enumerate(task.args) if position not in buffers]
    return not _is_constant((*plain, kernel.function, kernel.duration_of, kernel.spin_until), [])


def _is_constant(value: object, seen: list[object]) -> bool:
    if isinstance(value, _CONSTANTS) or any(value is other for other in seen):
        return not isinstance(value, type) or value.__module__.startswith(
            ("builtins", "numpy", "npusim")
        )
    if isinstance(value, types.ModuleType):
        return value.__name__ in ("numpy", "math", "npusim")
    if isinstance(value, tuple | frozenset):
        return all(_is_constant(item, seen) for item in value)
    if isinstance(value, Kernel):
        return _is_constant(value.function, seen)
    if not isinstance(value, types.FunctionType):
        return False
    seen.append(value)
    names, codes = set[str](), [value.__code__]
    for code in codes:  # grows as it is read
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        if _STORES.intersection(code.co_code[::2]):
            return False
    try:
        used = [cell.cell_contents for cell in value.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return False
    used += [value.__globals__[name] for name in names & value.__globals__.keys()]
    return not names & {"print", "open"} and _is_constant((*used, value.__defaults__), seen)


_STORES = {dis.opmap[name] for name in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}
