"""Checks a command's output files before anything runs: writable, and destroying nothing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from npusim.support.atomic import Output
from npusim.support.bad_input import BadInput


def checked_outputs(
    names: Mapping[str, str | None], inputs: Iterable[str | Path]
) -> dict[str, Output]:
    """An `Output` for each flag that was given a file name."""
    sources = [path for path in inputs if os.path.exists(path)]
    outputs: dict[str, Output] = {}
    for flag, name in names.items():
        if name is None:
            continue
        if not name or name.startswith("-"):
            raise BadInput(f"{flag} needs a file name, not {name!r}; /dev/stdout will do for one")
        output = Output(name)
        # We can't know which modules the program will import.
        is_source = output.path.endswith(".py") and os.path.isfile(output.path)
        if is_source or any(output.overwrites(path) for path in sources):
            raise BadInput(f"{flag} {name} would overwrite an input; give it another file")
        for other_flag, other in outputs.items():
            if output.overwrites(other.path):
                raise BadInput(f"{other_flag} and {flag} both name {name}; give each its own file")
        outputs[flag] = output
    return outputs
