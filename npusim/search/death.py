"""What is reported of a run that killed its process."""

from __future__ import annotations

from npusim.session.options import Options
from npusim.session.replay import NO_CHECKSUM, encode
from npusim.support.forking import Died
from npusim.support.ownership import is_library, is_ours
from npusim.trace.findings import Finding, Site


def death_finding(options: Options | None, death: Died | None = None) -> Finding:
    """`options` repeat the run. They are None if only the dead process knew its schedule."""
    message = "the program killed its process"
    fix = "look for `os._exit`, a crash in native code, or a use of more memory than there is"
    token = "" if options is None else encode(options, NO_CHECKSUM)
    if death is None:
        return Finding("crash", "error", message, (), fix, token)
    own = [
        Site(file, line, "was running")
        for file, line in death.stack
        if not (is_ours(file) or is_library(file) or file.startswith("<"))
    ]
    if own:
        fix = "native code crashed under this line: check the pointers and sizes that it is given"
    return Finding("crash", "error", f"{message} ({death.how})", tuple(own[:1]), fix, token)
