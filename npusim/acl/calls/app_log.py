"""The lines that a C program logs with `ACL_APP_LOG`."""

from __future__ import annotations

from npusim.acl.caller import Caller
from npusim.acl.table import emulates


@emulates("aclAppLog", local=True, note="The text goes into the run's log.")
def app_log(c: Caller, level: int, function: object, file: object, line: int, text: str) -> None:
    c.host.note("app_log", level=level, text=text)
