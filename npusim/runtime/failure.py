"""What a failed task does to its stream, context and device, and when the host learns of it (F)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npusim.engine.choices import WHEN_ASKED
from npusim.runtime.device_fault import DeviceFault, ErrorType
from npusim.runtime.errors import Failure
from npusim.trace.findings import place
from npusim.trace.records import Origin

if TYPE_CHECKING:
    from npusim.runtime.context import Context
    from npusim.runtime.task import Task, TaskError


def task_failed(task: Task, error: TaskError) -> None:
    stream, call = task.stream, task.call
    context, device, scheduler = stream.context, stream.device, stream.scheduler
    origin = Origin(task.seq, task.name, device.id, stream.id, task.id, call.file, call.line)
    where = f"task {task.id} of {stream.label}, queued at {place((call.file, call.line))}"
    summary = f"{task.label} ({where}) failed: {error.reason}"
    failure = Failure(error.code, origin, summary, _messages(task, error))

    pinned = None if task.point is None else task.point.noticed
    delay = scheduler.chooser.notice(stream.key) if pinned is None else pinned
    if delay != WHEN_ASKED:
        failure.noticed_at = scheduler.now + delay

    if error.fault is not ErrorType.NONE and device.fault.type in (
        ErrorType.NONE,
        ErrorType.AI_CORE,
    ):
        device.fault = DeviceFault(error.fault, error.detail, origin)
    if context.stops_on_failure:
        stop_context(context, failure)
    else:
        stream.failure = failure
    stream.process.exception_callbacks.task_failed(task, failure, hold=pinned == WHEN_ASKED)


def stop_context(context: Context, failure: Failure) -> None:
    """F3: the first error sticks, and no stream of the context starts another task."""
    if context.failure is None:
        context.failure = failure
        for stream in context.streams:
            stream.mode_is_fixed = True
            stream.wake()


def _messages(task: Task, error: TaskError) -> tuple[str, ...]:
    """E4: the tags and phrases that people search their logs for."""
    ids = f"device_id={task.stream.device.id}, stream_id={task.stream.id}, task_id={task.id}"
    culprit = f"fault kernel_name={task.name}" if task.kind == "kernel" else f"task={task.name}"
    return (
        f"EZ9999: {ids}, {culprit}: {error.reason}",
        f"EE9999: Task run failed, {ids}, error={error.code}",
    )
