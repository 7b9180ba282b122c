"""What a program printed in a search's failing run."""

from __future__ import annotations

from npusim.trace.findings import printable

MAX_LINES = 200


def quoted_output(output: str) -> list[str]:
    """A heading and indented lines, or nothing."""
    if not (lines := output.splitlines()):
        return []
    cut = f", its last {MAX_LINES} lines" if len(lines) > MAX_LINES else ""
    shown = (f"  {printable(line.expandtabs())}".rstrip() for line in lines[-MAX_LINES:])
    return [f"output of the failing run{cut}:", *shown]
