"""Gives a pyACL script the same string hashes in every process, and so its sets the same order."""

import os
import sys

from npusim.support.bundled import locate

OWN_PROCESS = "the command has the process to itself"


def fix_hashing_for(target: str) -> None:
    """Python fixes its hashes when it starts, so this starts the command again."""
    from npusim.targets import sort_of

    if os.environ.get("PYTHONHASHSEED") == "0" or os.name != "posix":
        return
    if sort_of(locate("scenario", target, "scenarios", ".py")) == "script":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
