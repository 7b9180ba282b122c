"""Sets real threads up for a run, and words what their grace in real time leads to."""

from __future__ import annotations

import functools
import math
import os

from npusim.engine.grace import DEFAULT_SECONDS, Silence
from npusim.engine.thread_driver import ThreadDriver
from npusim.runtime.host import HostThread
from npusim.runtime.process import Process
from npusim.runtime.threads import told_apart
from npusim.support.bad_input import BadInput
from npusim.trace.stacks import Stack

_VARIABLE = "NPUSIM_GRACE"
_LONGER = f"raise --grace (`grace=`, {_VARIABLE})"
_SHORTEST = 0.001
_SHOWN = 10


def make_driver(process: Process, grace: float | None = None) -> ThreadDriver:
    driver = ThreadDriver(process.scheduler, grace_seconds(grace))
    driver.watch.on_turn_lost = functools.partial(_report_lost_turn, process)
    driver.watch.on_giving_up = functools.partial(_report_silence, process)
    return driver


def grace_seconds(grace: float | None) -> float:
    """The given grace, or the environment's, or the default."""
    name, given = ("the grace", grace) if grace is not None else (_VARIABLE, os.getenv(_VARIABLE))
    try:
        seconds = DEFAULT_SECONDS if given is None or given == "" else float(given)
    except (TypeError, ValueError):
        seconds = math.nan
    if not seconds >= _SHORTEST:
        raise BadInput(f"{name} must be seconds, at least {_SHORTEST}, or `inf`; not {given!r}")
    return seconds


def _site(silence: Silence) -> tuple[Stack, str]:
    host: HostThread = silence.thread.owner
    if not silence.stack:
        return host.stack, f"{told_apart(host)} makes no call after this one"
    verb = "spins" if silence.activity == "spins" else "stays"
    return Stack.of(silence.stack), f"{told_apart(host)} {verb} here"


def _report_lost_turn(process: Process, silence: Silence) -> None:
    process.report(
        "may_not_replay",
        "warning",
        f"{told_apart(silence.thread.owner)} lost its turn after a grace in real time, "
        "so this run may not replay",
        "if it spins on a flag, wait on an event or sleep in the loop; if it computes or waits "
        f"for real I/O, and no other thread has to run meanwhile, {_LONGER}",
        _site(silence),
        cause="real time",
    )


def report_outside_news(process: Process) -> None:
    process.report(
        "may_not_replay",
        "warning",
        "a thread that is older than the run ended one of its waits, so this run may not replay",
        "start that thread during the run",
        cause="real time",
    )


def _report_silence(process: Process, silences: list[Silence]) -> None:
    silent = [silence.thread for silence in silences]
    waits = [
        (host.awaited[0], f"{told_apart(host)} waits for {host.awaited[1].what}")
        for host in process.hosts.values()
        if host.awaited and host.thread not in silent and not host.is_runtimes
    ]
    sites = [*map(_site, silences), *waits][:_SHOWN]
    spinner = next((silence for silence in silences if silence.activity == "spins"), None)
    if spinner is not None:
        message = f"{told_apart(spinner.thread.owner)} spins, and nothing is left to end its loop"
        fix = f"set what it spins on, on every path, errors included; if the loop ends, {_LONGER}"
        process.report("livelock", "error", message, fix, *sites)
    else:
        message = (
            f"the run was stopped at its limit of real time: {told_apart(silent[0].owner)} "
            "made no call for 60 graces, and nothing else could go on"
        )
        fix = f"if it is meant to compute or to wait for real I/O this long, {_LONGER}"
        process.report("limit", "error", message, fix, *sites)
