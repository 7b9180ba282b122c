"""An access that reaches outside its buffer, or outside its block of a pool."""

from __future__ import annotations

from npusim.checks.failures import explain_failure
from npusim.checks.wording import VERBS, site_of, who
from npusim.trace.extents import byte_range
from npusim.trace.findings import Finding, Site
from npusim.trace.recorder import Report
from npusim.trace.records import Access, Record


def report_out_of_bounds(report: Report, record: Record, access: Access) -> None:
    explain_failure(record, "out_of_bounds")
    block = access.block
    message = (
        f"{who(record)} {VERBS[access.mode]}s {byte_range(access)} of {block.label}, "
        f"which has only {block.size:,} bytes"
    )
    sites = site_of(record, access), Site(block.made, f"allocates {block.size:,} bytes")
    fix = (
        f"allocate at least {access.high - block.address:,} bytes, or make the view smaller; "
        "on hardware this spoils a neighbour, or fails a later, innocent kernel"
    )
    report(Finding("out_of_bounds", "error", message, sites, fix))
