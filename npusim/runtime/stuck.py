"""Explains a run in which nothing can progress: who waits for what, and at which lines."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from npusim.engine.endings import Stuck
from npusim.runtime.host import Awaited, HostThread
from npusim.runtime.process import Process
from npusim.runtime.threads import told_apart
from npusim.runtime.wait_chain import blame_ignored_error, wait_chain
from npusim.trace.records import UnfinishedRecord
from npusim.trace.stacks import Stack

_SHOWN = 20
_BREAK_THE_CYCLE = "break the cycle: whatever ends one of these waits must not come after another"
_RELEASE_FIRST = (
    "queue the record or write that ends the stream's wait before filling the stream: "
    "a submission to a full stream blocks, so the calls after it are never reached (S12)"
)


@attrs.frozen
class AwaitedByTasks(Awaited):
    """The wait of an event loop, which stands for those of its tasks."""

    tasks: Callable[[], list[tuple[Stack, str]]] = list


def report_stuck(process: Process, stuck: Stuck) -> None:
    polling: list[HostThread] = [thread.owner for thread in stuck.polling]
    blocked = [
        host
        for host in process.hosts.values()
        if host not in polling
        and (wait := host.thread.wait) is not None
        and wait.deadline is None
        and not host.thread.woken
        and (host.in_callback or not host.is_runtimes)
    ]
    sites: list[tuple[Stack, str]] = []
    waits: list[Awaited] = []
    for host in blocked + polling:
        stack, awaited = _wait_of(host, polls=host in polling)
        verb = "polls" if host in polling else "waits"
        sites.append((stack, f"{told_apart(host)} {verb} for {awaited.what}"))
        if isinstance(awaited, AwaitedByTasks):
            sites += awaited.tasks()
        if host.handling is not None and host not in polling:
            raised_at, what = host.handling
            sites.append((raised_at, f"{told_apart(host)} began that wait after raising {what}"))
        waits.append(awaited)
    of_threads = len(waits)

    streams = [stream for awaited in waits for stream in awaited.streams]
    if sites:
        blame_ignored_error(process, streams, sites[0])
    for stack, sentence, awaited in wait_chain(streams):
        sites.append((stack, sentence))
        waits.append(awaited)

    # The cause is likeliest at the far end of the chain, and least likely in an idle server.
    by_promise = waits[of_threads:] + sorted(waits[:of_threads], key=lambda wait: wait.is_idle)
    fixes = [w.fix for w in by_promise if w.fix and not (w.is_idle and len(waits) > of_threads)]
    fix = fixes[0] if fixes else _BREAK_THE_CYCLE
    if any(w.what.startswith("room on ") for w in waits) and any(w.never_queued for w in waits):
        fix = _RELEASE_FIRST
    budget = f"{process.limits.max_polls:,} times"
    if stuck.holds_turn:
        kind = "livelock"
        message = (
            f"{_names(polling[:1])} polled {budget} without an `await`, so no other thread ran"
        )
        fix = "threads switch only at `await`: put `await rt.checkpoint()` in the loop"
    elif polling and all(host.thread.daemon for host in blocked):
        kind, message = "livelock", f"{_names(polling)} polled {budget} while nothing changed"
        fix = fixes[0] if fixes else "bound the loop, or make what it polls for happen"
    else:
        kind, message = "deadlock", f"{_names(blocked)} can never be woken"
        if polling:
            message += f"; {_names(polling)} polled {budget} while nothing changed"
    if polling:
        fix += " (a loop that does end may need a higher --max-polls)"
    if len(sites) > _SHOWN:
        message += f" ({len(sites) - _SHOWN} more waits are not shown)"
        sites = sites[: _SHOWN // 2] + sites[-_SHOWN // 2 :]
    process.report(kind, "error", message, fix, *sites)


def record_unfinished(process: Process) -> None:
    """The tasks that the run's end has left on their streams."""
    now = process.scheduler.now
    for stream in (s for device in process.devices for s in device.all_streams()):
        for task in stream.queue:
            call, is_head = task.call, task is stream.queue[0]
            reason = task.awaited().what if is_head and stream.blocked else None
            start = now if task.state == "queued" else task.started
            where = call.thread, call.device, call.stream, task.id, call.stack
            process.recorder.emit(
                UnfinishedRecord(
                    task.name, now, *where, task.kind, task.state, call.seq, start, reason
                )
            )


def _wait_of(host: HostThread, polls: bool) -> tuple[Stack, Awaited]:
    stale = polls and host.awaited_at_change != host.scheduler.changes
    if host.awaited is None or stale:
        return host.stack, Awaited("something that never happens")
    stack, awaited = host.awaited
    if awaited.is_idle and awaited.fix and _could_be_dropped(host):
        awaited = attrs.evolve(awaited, fix=f"{awaited.fix}; or spawn it as a daemon")
    return stack, awaited


def _could_be_dropped(host: HostThread) -> bool:
    """As a daemon is, once `main` has ended, if no other thread holds the program up for it."""
    hosts = host.process.hosts
    if host.thread.daemon or host.is_of_a_pool or (1 in hosts and not hosts[1].is_exiting):
        return False
    joiners = [other for other in hosts.values() if other.thread in host.joiners]
    return host.id != 1 and all(other.is_exiting or other.thread.daemon for other in joiners)


def _names(hosts: list[HostThread]) -> str:
    names = [told_apart(host) for host in hosts[:3]] + [f"{len(hosts) - 3} more"] * (len(hosts) > 3)
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
