"""Names the work that a call asks for, so that a retry can be matched with a refused call."""

from __future__ import annotations

from npusim.trace.records import CallRecord, ReplayedCall


def work_of(call: CallRecord) -> str:
    """Its kernel's name, or else its own. The tasks of a graph all belong to the graph's launch."""
    if isinstance(call, ReplayedCall):
        call = call.launch
    return str((call.detail or {}).get("kernel", call.name))
