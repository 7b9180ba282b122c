"""The `npusim` command. One file a command; each imports the emulator only when it runs."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from npusim.cli import exits
from npusim.cli.app import app
from npusim.cli.shared import OWN_PROCESS
from npusim.cli.streams import forgiving_streams
from npusim.support.bad_input import BadInput
from npusim.views.terminal import Terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit status."""
    with forgiving_streams() as check_stdout:
        try:
            status = _dispatch(argv)
            check_stdout()
        except BadInput as error:
            Terminal.stderr().error(str(error))
            return exits.BAD_INPUT
        except KeyboardInterrupt:
            return exits.signalled(signal.SIGINT)
    return status


def _dispatch(argv: Sequence[str] | None) -> int:
    try:
        app(argv, prog_name="npusim", obj=OWN_PROCESS if argv is None else None)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else bool(ending.code)
    return exits.CLEAN
