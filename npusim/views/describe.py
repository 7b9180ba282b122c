"""Says in words what a record means. Names and keys that it doesn't know are shown as they are."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from npusim.support.bad_input import shortened
from npusim.support.units import show_time
from npusim.trace.codes import Code, is_failure, is_poll_answer
from npusim.trace.records import (
    CallbackRecord,
    CallRecord,
    FaultRecord,
    HostRecord,
    Origin,
    QueryRecord,
    Record,
    ReplayedCall,
    TaskRecord,
)
from npusim.trace.stacks import place
from npusim.views.terminal import Part, styled

_SAID_ELSEWHERE = ("result", "error", "interrupted")
_LEFT_TO_THE_JSON_LOG = ("address", "physical_device")
_STATE_STYLES = {"done": "green", "failed": "bold red"}
_MAX_VALUE = 200
_MAX_MESSAGE_LINES = 8


def is_trouble(record: Record) -> bool:
    """A fault, a failed task or a failed call."""
    if isinstance(record, CallRecord):
        return is_failure(record.name, record.code)
    if isinstance(record, TaskRecord):
        return record.state == "failed"
    return isinstance(record, FaultRecord)


def describe(record: Record) -> list[Text]:
    """A headline, and any lines that go under it."""
    if isinstance(record, HostRecord) and record.name == "thread_start":
        name = _short(str((record.detail or {}).get("name")))
        return [styled((f"thread {record.thread} `{name}` starts", "dim"))]
    if isinstance(record, HostRecord) and record.name == "thread_exit":
        return [styled((f"thread {record.thread} ends", "dim"))]
    if isinstance(record, CallRecord):
        return _call(record)
    if isinstance(record, TaskRecord):
        return _task(record)
    if isinstance(record, CallbackRecord):
        verb = "begins" if record.phase == "begin" else "returns"
        return [styled((f"{_words(record.kind)} `{_short(record.name)}` {verb}", "blue"))]
    if isinstance(record, FaultRecord):
        return [styled((f"FAULT {record.kind} strikes `{_short(record.target)}`", "bold magenta"))]
    return [styled(f"{record.event} {_short(record.name)}")]


def _call(record: CallRecord) -> list[Text]:
    detail = record.detail or {}
    style = "bold cyan" if isinstance(record, QueryRecord) else ""
    parts: list[Part] = [(record.name, "dim" if isinstance(record, HostRecord) else style)]
    if pairs := _pairs(detail, (*_SAID_ELSEWHERE, *_LEFT_TO_THE_JSON_LOG)):
        parts.append((f" {pairs}", "dim"))
    if (graph := getattr(record, "_notes", {}).get("captured")) is not None:
        parts.append((f" is captured into graph {graph}, not run", "blue"))
    notes: list[str] = []
    if record.code is None:
        parts.append(
            (" was interrupted" if "interrupted" in detail else " never returned", "yellow")
        )
    elif is_poll_answer(record.name, record.code):
        parts.append((f" -> {_value(record.code)}", "dim"))
    elif record.code:
        parts.append((f" failed: {_value(record.code)}", "bold red"))
        if record.origin is None and "error" in detail:
            notes.append(_short(str(detail["error"])))
    elif isinstance(result := detail.get("result"), str):
        parts.append((" ->", style))
        notes += _message_lines(result)
    elif "result" in detail:
        answer = _pairs(result) if isinstance(result, Mapping) else _value(result)
        parts.append((f" -> {answer}", style))
    if record.origin is not None:
        notes.append(f"from {_origin(record.origin, record)}")
    return [styled(*parts), *(styled("  ", note) for note in notes)]


def _task(record: TaskRecord) -> list[Text]:
    headline = f"{_task_name(record)} {record.state}"
    if record.code:
        headline += f": {_value(record.code)}"
    elif record.state == "done" and record.time_ns > record.start_ns:
        headline += f" in {show_time(record.time_ns - record.start_ns)}"
    lines = [styled((headline, _STATE_STYLES.get(record.state, "yellow")))]
    if record.origin is not None:
        lines.append(styled(f"  because of {_origin(record.origin, record)}"))
    elif record.reason:
        lines.append(styled(f"  {_short(record.reason)}"))
    return lines


def _task_name(record: TaskRecord) -> str:
    if record.kind == "graph":
        return f"replay of `{_short(record.name)}`"
    what = "wait" if record.kind == "graph_wait" else _words(record.kind)
    if record.name != record.kind:
        what += f" `{_short(record.name)}`"
    call = record.queued_by
    return f"{what} of graph {call.graph}" if isinstance(call, ReplayedCall) else what


def _origin(origin: Origin, record: Record) -> str:
    same_file = origin.file == record.file
    line = f"line {origin.line}" if same_file else place(origin.stack.innermost)
    if origin.task is None:
        return f"the call {origin.name}, {line}"
    device = "" if origin.device == record.device else f" on device {origin.device}"
    return f"`{_short(origin.name)}`, task {origin.task} of stream {origin.stream}{device}, {line}"


def _message_lines(message: str) -> list[str]:
    lines = [_short(line.strip()) for line in message.split("\n")]
    if (hidden := len(lines) - _MAX_MESSAGE_LINES) > 1:
        return [*lines[:_MAX_MESSAGE_LINES], f"... and {hidden:,} more lines"]
    return lines


def _pairs(values: Mapping[str, Any], omitted: tuple[str, ...] = ()) -> str:
    shown = []
    for key, value in values.items():
        if key in omitted or value is None:
            continue
        if key.endswith("_ns") and isinstance(value, int) and value >= 0:
            shown.append(f"{key.removesuffix('_ns')}={show_time(value).replace(' ', '')}")
        elif isinstance(value, Mapping):
            shown.append(f"{key}=({_pairs(value)})")
        else:
            shown.append(f"{key}={_value(value)}")
    return " ".join(shown)


def _value(value: object) -> str:
    if isinstance(value, Code):
        return f"{value.value} {value.name}"
    if isinstance(value, enum.Enum):
        return value.name
    return _short(repr(value) if isinstance(value, str) and " " in value else str(value))


def _words(kind: str) -> str:
    return kind.replace("_", " ")


def _short(text: str) -> str:
    return shortened(text, _MAX_VALUE)
