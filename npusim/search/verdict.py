"""Grades what a program did with an injected fault."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Literal, TypeAlias

import attrs

from npusim.engine.endings import Foreign, Halted, Stuck
from npusim.faults.fault import Fault
from npusim.runtime.errors import WAITS_CUT_SHORT, AclError
from npusim.runtime.leaks import leaked
from npusim.search.check import Check, failed_check
from npusim.session.giving_up import chain, is_deliberate, raised_on_purpose, unjoined
from npusim.session.outcome import Outcome
from npusim.session.run import Run
from npusim.trace.codes import Code
from npusim.trace.findings import Finding, Site
from npusim.trace.stacks import Stack, place

VerdictName: TypeAlias = Literal[
    "hang", "crash", "wrong", "silent", "leak", "reported", "recovered"
]
Alive: TypeAlias = dict[tuple[str, Stack], int]

WORST_FIRST: tuple[VerdictName, ...] = (
    "hang",
    "crash",
    "wrong",
    "silent",
    "leak",
    "reported",
    "recovered",
)

# A handler that gets one of these has a bug of its own.
_MISUSE = (
    Code.INVALID_PARAM,
    Code.RT_PARAM_INVALID,
    Code.RT_CONTEXT_NULL,
    Code.RT_CONTEXT_RELEASE_ERROR,
    Code.RT_STREAM_CONTEXT,
    Code.RT_INVALID_HANDLE,
    Code.RT_DRV_INTERNAL_ERROR,
)


@attrs.frozen
class Verdict:
    """How the program handled one fault at one place."""

    verdict: VerdictName
    fault: Fault
    site: Site
    """The call that failed, or that queued the task."""
    replay: str
    why: str
    second_fault: Fault | None = None
    """At depth 2, the fault that struck during the recovery."""
    second_site: Site | None = None
    device: int | None = None
    """The device that `fault` struck, if it struck one."""

    @property
    def ok(self) -> bool:
        return self.verdict in ("reported", "recovered")


def where_struck(verdict: Verdict) -> str:
    """As in `trap on device 2 at train.py:46`. Device 0 goes without saying."""
    device = f" on device {verdict.device}" if verdict.device else ""
    return f"{verdict.fault.kind}{device} at {place(verdict.site.stack)}"


def alive(run: Run) -> Alive:
    counts = {key: len(handles) for key, handles in leaked(run.process).items()}
    for host in unjoined(run.process, with_daemons=run.dialect == "c"):
        counts["thread", host.made] = counts.get(("thread", host.made), 0) + 1
    return counts


def left_behind(run: Run, outcome: Outcome, clean: Alive) -> list[Finding]:
    """The findings of what is alive at this run's end, and not at the clean run's."""
    lines = _leaks_at(alive(run), clean)
    return [
        finding
        for finding in outcome.findings
        if finding.kind in ("leak", "unjoined_thread")
        and any(site.stack in lines for site in finding.sites)
    ]


def judge(
    run: Run, outcome: Outcome, check: Check | None, clean: Alive
) -> tuple[VerdictName, Finding | None]:
    """The first verdict that fits, and for a bad one the finding that explains it."""

    def found(*kinds: str) -> Finding | None:
        matching = [finding for finding in outcome.findings if finding.kind in kinds]
        return min(matching, key=lambda finding: finding.severity != "error", default=None)

    ending, error = run.scheduler.ending, outcome.error
    if isinstance(ending, Stuck) or found("limit"):
        return "hang", found("deadlock", "livelock", "limit")
    failed = not run.ran_to_its_end
    errors = [finding for finding in outcome.findings if finding.severity == "error"]
    if failed and run.dialect != "async" and is_deliberate(error) and not found("crash"):
        if not _passes_a_code_on(run, outcome):
            return "wrong", found("exception") or errors[-1]
    elif isinstance(error, AssertionError) and raised_on_purpose(error):
        return "wrong", found("exception")
    elif isinstance(ending, Foreign | Halted) or (failed and not _stems_from_the_fault(run, error)):
        if crash := found("crash"):
            return "crash", crash
        return "crash", _with_advice(found("exception") or errors[-1], error)
    if check is not None and (complaint := failed_check(check, outcome)):
        return "wrong", complaint
    if failed:
        return "reported", None
    unchecked = found("unchecked_error")
    if silence := found("tainted_read") or (
        unchecked and unchecked.severity == "error" and unchecked
    ):
        return "silent", silence
    if leaks := left_behind(run, outcome, clean):
        return "leak", leaks[0]
    return "recovered", None


def _passes_a_code_on(run: Run, outcome: Outcome) -> bool:
    """Its `raise`, `assert` or exit is for the failure, and not for the bad result of that."""
    errors = [finding.kind for finding in outcome.findings if finding.severity == "error"]
    read_bad_data = any(finding.kind == "tainted_read" for finding in outcome.findings)
    codes = [each for each in run.returned if each.is_a_fault or each.error.code in WAITS_CUT_SHORT]
    if seen := [each for each in codes if each.seen is not False]:
        return not (read_bad_data and all(each.ran_past for each in seen))
    # It may have heard in another way: from a callback, a query or a timeout of its own.
    is_silent = all(record.name == "corrupt" for record in run.injector.fired)
    return not (codes or read_bad_data or is_silent or "unchecked_error" in errors)


def _with_advice(crash: Finding, error: BaseException | None) -> Finding:
    if error is None or isinstance(error, AclError) or not raised_on_purpose(error):
        return crash
    fix = "if this is meant to pass the failure on, say so: `raise ... from error`"
    return attrs.evolve(crash, fix=fix)


def failed_handler(outcome: Outcome) -> str:
    """What to add to `reported`, if the caller got an error from the handling of the first."""
    error = outcome.error
    if not isinstance(error, AclError) or not any(
        isinstance(link, AclError) for link in chain(error.__context__)
    ):
        return ""
    sites = [site for each in outcome.findings if each.kind == "exception" for site in each.sites]
    where = f", at {place(sites[0].stack)}" if sites else ""
    return f"; its handler failed too{where}: {error.call} gave {error.code}"


def _leaks_at(now: Alive, clean: Alive) -> list[Stack]:
    """What was made again elsewhere, as on a second device, is not more."""
    more: collections.Counter[str] = collections.Counter()
    for counts, sign in ((now, 1), (clean, -1)):
        for (noun, _), count in counts.items():
            more[noun] += sign * count
    grown = (key for key, count in now.items() if more[key[0]] > 0 and count > clean.get(key, 0))
    return [stack for _, stack in grown]


def _stems_from_the_fault(run: Run, error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return True
    delayed = any(
        record.task is not None or record.name == "stall" for record in run.injector.fired
    )
    for link in _causes(error):
        if isinstance(link, AclError) and (link._failure is not None or link._injected):
            return True
        timed_out = isinstance(link, TimeoutError) or getattr(link, "code", None) in WAITS_CUT_SHORT
        if delayed and timed_out:
            return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it passes on. An accident inside a handler passes on nothing."""
    pending, seen = [error], list[BaseException]()
    while pending:
        if (link := pending.pop()) is None or any(link is other for other in seen):
            continue
        seen.append(link)
        yield link
        pending += [link.__cause__, *getattr(link, "exceptions", ())]
        if link.code not in _MISUSE if isinstance(link, AclError) else raised_on_purpose(link):
            pending.append(link.__context__)
