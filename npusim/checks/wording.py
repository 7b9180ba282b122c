"""How the memory checks name a record and what it does."""

from __future__ import annotations

from npusim.checks.failures import task_label
from npusim.trace.extents import byte_range
from npusim.trace.findings import Site, place
from npusim.trace.records import Access, Record, TaskRecord

VERBS = {"read": "read", "watch": "read", "write": "write", "update": "update", "free": "free"}


_HOST = "the host"


def who(record: Record) -> str:
    if isinstance(record, TaskRecord):
        return task_label(record)
    return "a synchronous copy" if record.name.startswith("aclrtMemcpy") else _HOST


def both(one: Record, other: Record) -> tuple[str, str]:
    """As `who`, with the thread or stream wherever that is needed to tell the two apart."""
    names = who(one), who(other)
    if names[0] != names[1] and TaskRecord in (type(one), type(other)):
        return names
    return _placed(one, other), _placed(other, one)


def _placed(record: Record, beside: Record) -> str:
    name, actor = who(record), where(record, beside)
    return actor if name == _HOST else f"{name} on {actor}"


def where(record: Record, beside: Record | None = None) -> str:
    """Its thread or stream, told apart from that of the record `beside` it."""
    actor = record.clock.actor
    if beside is None or actor.is_thread != beside.clock.actor.is_thread:
        return str(actor.label)
    if not actor.is_thread and record.device != beside.device:
        return f"{actor.label} of device {record.device}"
    if actor.label == beside.clock.actor.label and actor is not beside.clock.actor:
        return f"{actor.label} (id {record.thread if actor.is_thread else record.stream})"
    return str(actor.label)


def line_of(record: Record, beside: Record) -> str:
    return (
        f"line {record.line}" if record.file == beside.file else place((record.file, record.line))
    )


def issued(record: Record) -> int:
    """When the program asked for it, which is the order in which its author thinks."""
    return record.queued_by.seq if isinstance(record, TaskRecord) else record.seq


def site_of(record: Record, access: Access, beside: Record | None = None) -> Site:
    what = "frees it" if access.mode == "free" else f"{VERBS[access.mode]}s {byte_range(access)}"
    return Site(record.file, record.line, f"{what}, on {where(record, beside)}")
