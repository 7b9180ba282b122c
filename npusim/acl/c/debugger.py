"""Whether a debugger holds the program, in which case its silences are not its own doing."""

from __future__ import annotations


def is_debugged(pid: int) -> bool:
    return _status(pid, "TracerPid") not in ("", "0")


def is_stopped(pid: int) -> bool:
    return _status(pid, "State").startswith(("t", "T"))


def _status(pid: int, key: str) -> str:
    try:
        with open(f"/proc/{pid}/status", errors="replace") as file:
            fields = (line.partition(":") for line in file)
            return next((value.strip() for name, _, value in fields if name == key), "")
    except OSError:
        return ""
