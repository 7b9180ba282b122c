"""Gives a set of strings the same order in every command, so that runs and replays agree.

Python seeds its string hashes at random as it starts, so the command has to start Python again.
It does that before it imports anything heavy, which makes the cost that of an empty Python.
"""

from __future__ import annotations

import os
import sys

from npusim.cli import signals


def restart_with_fixed_hashes() -> None:
    if os.environ.get("PYTHONHASHSEED") != "0" and os.name == "posix":
        signals.hold_back()
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
