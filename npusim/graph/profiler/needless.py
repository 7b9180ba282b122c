"""Synchronizes and waits that order nothing, by line: the run is as safe with all of them gone."""

from __future__ import annotations

import linecache
import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs

from npusim.graph.profiler.knowledge import Edge
from npusim.graph.profiler.reliance import judged_edges
from npusim.trace.records import Record, TaskRecord

Reason: TypeAlias = Literal["already_ordered", "no_dependency"]

_SPELLED_OUT = re.compile(r"(?<!a)(sync|wait)", re.IGNORECASE)


@attrs.frozen
class Needless:
    """The synchronizes or waits of one line."""

    call: str
    file: str
    line: int
    needless: int
    calls: int
    reason: Reason
    blocked_ns: int
    """How long the needless ones held their thread or stream."""


def needless_waits(records: Sequence[Record]) -> tuple[Needless, ...]:
    """Lines at which most calls order nothing. A pipeline's first few waits never do."""
    lines: dict[tuple[str, str, int], list[Edge]] = {}
    for edge in judged_edges(records):
        record = edge.record
        call = record.queued_by if isinstance(record, TaskRecord) else record
        lines.setdefault((call.name, call.file, call.line), []).append(edge)
    found = []
    for (name, file, line), edges in lines.items():
        spare = [edge for edge in edges if not edge.needed]
        if 2 * len(spare) > len(edges) and _is_spelled_out(file, line):
            reason: Reason = "no_dependency" if any(e.taught for e in spare) else "already_ordered"
            blocked = sum(e.record.time_ns - getattr(e.record, "start_ns", 0) for e in spare)
            found.append(Needless(name, file, line, len(spare), len(edges), reason, blocked))
    return tuple(sorted(found, key=lambda each: -each.blocked_ns))


def _is_spelled_out(file: str, line: int) -> bool:
    """One that a helper such as `ops.PlanCache` makes is not the user's to drop."""
    source = linecache.getline(file, line) if file.endswith(".py") else ""
    return not source or _SPELLED_OUT.search(source) is not None
