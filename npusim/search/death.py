"""What a search reports of a run that killed every worker that tried it."""

from __future__ import annotations

from npusim.session.options import Options
from npusim.session.replay import NO_CHECKSUM, encode
from npusim.trace.findings import Finding


def death_finding(options: Options | None) -> Finding:
    """`options` repeat the run. They are None if only the dead process knew its schedule."""
    fix = "look for `os._exit`, a crash in native code, or a use of more memory than there is"
    token = "" if options is None else encode(options, NO_CHECKSUM)
    return Finding("crash", "error", "the program killed its process", (), fix, token)
