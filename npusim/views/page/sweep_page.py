"""A sweep's verdicts as a grid over the source: its lines by the kinds of fault."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Sequence
from typing import Any

from npusim.search.verdict import WORST_FIRST, Verdict
from npusim.trace.stacks import place
from npusim.views.page.assemble import assemble


def render_sweep_page(
    verdicts: Sequence[Verdict], title: str, replay_command: Callable[[str], str]
) -> str:
    files = list(dict.fromkeys(run.site.file for run in verdicts))
    data = {
        "worstFirst": WORST_FIRST,
        "files": [{"name": os.path.basename(file), "lines": _lines(file)} for file in files],
        "runs": [_run(run, files.index(run.site.file), replay_command) for run in verdicts],
    }
    return assemble("sweep", title, data)


def _lines(file: str) -> list[str]:
    return [line.rstrip() for line in linecache.getlines(file)]


def _run(run: Verdict, file: int, replay_command: Callable[[str], str]) -> dict[str, Any]:
    fault = " ".join(f"{key}={value}" for key, value in list(run.fault.as_table().items())[1:])
    if run.second_fault is not None and run.second_site is not None:
        where = place(run.second_site.stack)
        fault += f"; then {run.second_fault.kind} at {where}"
    return {
        "verdict": run.verdict,
        "ok": run.ok,
        "file": file,
        "line": run.site.line,
        "kind": run.fault.kind,
        "fault": fault,
        "why": run.why,
        "replay": replay_command(run.replay),
    }
