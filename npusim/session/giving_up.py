"""A program that checks return codes ends in its own way after a failing one: this reads that."""

from __future__ import annotations

import dis
from collections.abc import Iterable, Iterator
from typing import Protocol

import attrs

from npusim.engine.endings import Crashed, Ending
from npusim.runtime.errors import AclError
from npusim.runtime.host import HostThread
from npusim.runtime.process import Process
from npusim.support.ownership import is_ours
from npusim.trace.findings import Finding, Site
from npusim.trace.stacks import Stack

# One that begins at an `await` was put in a future, with `set_exception`. Each Python
# places that at another instruction.
_RAISES = (
    "RAISE_VARARGS",
    "SEND",
    "YIELD_VALUE",
    "CLEANUP_THROW",
    "JUMP_BACKWARD_NO_INTERRUPT",
    "RESUME",
)


class HandedOut(Protocol):
    """A failing code that a call returned."""

    @property
    def error(self) -> AclError: ...
    @property
    def name(self) -> str: ...
    @property
    def stack(self) -> Stack: ...
    @property
    def is_a_fault(self) -> bool: ...
    @property
    def seen(self) -> bool | None:
        """Whether the program has looked at it. None if the front end can't tell."""

    @property
    def ran_past(self) -> bool:
        """Its thread went on to do more than tidy up."""


def is_deliberate(error: BaseException | None) -> bool:
    """An exit, a `raise` or an `assert`, and not an accident such as a `TypeError`."""
    return error is not None and (isinstance(error, SystemExit) or raised_on_purpose(error))


def ends_the_program(ending: Ending | None) -> bool:
    """On purpose. Another thread's exception ends the run, but the program would have gone on."""
    if not isinstance(ending, Crashed) or not is_deliberate(ending.error):
        return False
    return isinstance(ending.error, SystemExit) or ending.thread is None or ending.thread.id == 1


def raised_on_purpose(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    if entry is None:
        return True
    code = entry.tb_frame.f_code
    is_a_raise = dis.opname[code.co_code[entry.tb_lasti]] in _RAISES
    return is_a_raise and not is_ours(code.co_filename)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those during which it was raised."""
    seen: list[BaseException] = []
    while error is not None and not any(error is other for other in seen):
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__


def explained(crash: Finding, error: BaseException, returned: Iterable[HandedOut]) -> Finding:
    """Advice to correct the `raise` is wrong when that passes a failure on, as it should."""
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int) else f"1: {error.code}"
        sites = tuple(attrs.evolve(site, what="exits") for site in crash.sites)
        message = f"the program exited with status {status}".partition("\n")[0]
        crash = attrs.evolve(crash, message=message, sites=sites, traceback="")
    stopped_at = [each for each in returned if each.seen is not False and not each.ran_past]
    if not stopped_at or not is_deliberate(error):
        return crash
    cause = stopped_at[0]
    site = Site(cause.stack, f"{cause.name} fails with {cause.error.code}")
    fix = f"it gives up after that call has failed: see `npusim explain {cause.error.code:d}`"
    return attrs.evolve(crash, sites=(*crash.sites, site) if site.file else crash.sites, fix=fix)


def unjoined(process: Process, with_daemons: bool) -> list[HostThread]:
    """A daemon that serves a stream counts in any case: it uses the runtime to the last."""
    return [
        host
        for host in process.hosts.values()
        if host.id != 1
        and not host.is_runtimes
        and not host.is_of_a_pool
        and (with_daemons or not host.thread.daemon or host.subscriptions)
    ]


def report_unjoined(process: Process, with_daemons: bool) -> None:
    for host in unjoined(process, with_daemons):
        process.report(
            "unjoined_thread",
            "warning",
            f"{host.label} is still running when the program ends",
            "on every path, errors included, tell the thread to stop and join it"
            + ("" if with_daemons or host.thread.daemon else "; otherwise the process can't exit"),
            (host.made, "starts it"),
        )
