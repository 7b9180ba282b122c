"""The JSON report: the same document for one run or many."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from npusim.trace.findings import Finding, finding_as_data

REPORT_FORMAT = "npusim-report"
REPORT_VERSION = 1


def write_report(
    file: TextIO,
    ok: bool,
    runs: int,
    findings: Sequence[Finding],
    verdicts: Sequence[Mapping[str, Any]] = (),
    **more: Any,
) -> None:
    """`more` are the fields that only one command has."""
    report = {
        "format": REPORT_FORMAT,
        "version": REPORT_VERSION,
        "ok": ok,
        "runs": runs,
        **more,
        "findings": [finding_as_data(finding) for finding in findings],
        "verdicts": list(verdicts),
    }
    file.write(json.dumps(report, indent=2) + "\n")
