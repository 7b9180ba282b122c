"""The `npusim` command. One file a command; each imports the emulator only when it runs."""

from __future__ import annotations

import signal
from collections.abc import Sequence

from npusim.cli import exits
from npusim.cli.hashing import restart_with_fixed_hashes
from npusim.cli.signals import Ending, say_interrupted
from npusim.support.collector import collecting_seldom


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit status. Without one, the process is the command's."""
    ending = Ending()
    try:
        if argv is None:
            ending.install()
            restart_with_fixed_hashes()
        with collecting_seldom():
            status = _explained(argv)
        ending.is_over = True
    except BaseException as error:  # a library may have wrapped the `KeyboardInterrupt`
        ending.is_over = True
        if ending.signal is None and not isinstance(error, KeyboardInterrupt):
            raise
    else:
        if ending.signal is None:
            return status
    say_interrupted()
    return exits.signalled(ending.signal or signal.SIGINT)


def _explained(argv: Sequence[str] | None) -> int:
    from npusim.cli.streams import forgiving_streams
    from npusim.support.bad_input import NO_ROOM, BadInput
    from npusim.views.terminal import Terminal

    with forgiving_streams() as check_stdout:
        try:
            status = _dispatch(argv)
            check_stdout()
        except BadInput as error:
            Terminal.stderr().error(str(error))
            return exits.BAD_INPUT
        except OSError as error:  # as from a library that needs a file of its own
            if error.errno not in NO_ROOM:
                raise
            Terminal.stderr().error(f"can't write a scratch file: {error.strerror}")
            return exits.BAD_INPUT
    return status


def _dispatch(argv: Sequence[str] | None) -> int:
    from npusim.cli.app import app
    from npusim.cli.shared import OWN_PROCESS

    try:
        app(argv, prog_name="npusim", obj=OWN_PROCESS if argv is None else None)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else bool(ending.code)
    return exits.CLEAN
