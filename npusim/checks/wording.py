"""How the memory checks name a record and what it does."""

from __future__ import annotations

from npusim.checks.failures import task_label
from npusim.trace.extents import byte_range
from npusim.trace.findings import Site
from npusim.trace.records import Access, Record, TaskRecord

VERBS = {"read": "read", "watch": "read", "write": "write", "update": "update", "free": "free"}


def who(record: Record) -> str:
    if isinstance(record, TaskRecord):
        return task_label(record)
    return "a synchronous copy" if record.name.startswith("aclrtMemcpy") else "the host"


def issued(record: Record) -> int:
    """When the program asked for it, which is the order in which its author thinks."""
    return record.queued_by.seq if isinstance(record, TaskRecord) else record.seq


def site_of(record: Record, access: Access) -> Site:
    what = "frees it" if access.mode == "free" else f"{VERBS[access.mode]}s {byte_range(access)}"
    return Site(record.file, record.line, f"{what}, on {record.clock.actor.label}")
