"""Grades what a program did with an injected fault."""

from __future__ import annotations

import collections
import dis
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import attrs

from npusim.engine.endings import Foreign, Halted, Stuck
from npusim.faults.fault import Fault
from npusim.runtime.errors import WAITS_CUT_SHORT, AclError
from npusim.runtime.leaks import leaked
from npusim.session.crash import is_ours
from npusim.session.outcome import Outcome
from npusim.session.run import Run
from npusim.trace.codes import Code
from npusim.trace.findings import Finding, Line, Site

VerdictName: TypeAlias = Literal[
    "hang", "crash", "wrong", "silent", "leak", "reported", "recovered"
]
Check: TypeAlias = Callable[[Outcome], object]
Alive: TypeAlias = dict[tuple[str, Line], int]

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
    Code.RT_STREAM_CONTEXT,
    Code.RT_INVALID_HANDLE,
    Code.RT_DRV_INTERNAL_ERROR,
)


@attrs.frozen
class Verdict:
    verdict: VerdictName
    fault: Fault
    site: Site
    """The call that failed, or that queued the task."""
    replay: str
    why: str
    second_fault: Fault | None = None
    """At depth 2, the fault that struck during the recovery."""
    second_site: Site | None = None

    @property
    def ok(self) -> bool:
        return self.verdict in ("reported", "recovered")


def alive(run: Run) -> Alive:
    return {key: len(handles) for key, handles in leaked(run.process).items()}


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
    if isinstance(error, AssertionError) and _raised_on_purpose(error):
        return "wrong", found("exception")
    failed = not run.ran_to_its_end
    if isinstance(ending, Foreign | Halted) or (failed and not _stems_from_the_fault(run, error)):
        errors = [finding for finding in outcome.findings if finding.severity == "error"]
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
    if line := _leaks_at(alive(run), clean):
        leaks = [finding for finding in outcome.findings if finding.kind == "leak"]
        return "leak", max(leaks, key=lambda f: line in [(s.file, s.line) for s in f.sites])
    return "recovered", None


def _with_advice(crash: Finding, error: BaseException | None) -> Finding:
    if error is None or isinstance(error, AclError) or not _raised_on_purpose(error):
        return crash
    fix = "if this is meant to pass the failure on, say so: `raise ... from error`"
    return attrs.evolve(crash, fix=fix)


def failed_check(check: Check, outcome: Outcome) -> Finding | None:
    """A check fails by raising, or by giving anything false but None."""
    try:
        result = check(outcome)
        if result is None or result:
            return None
        how = f"it gave {result!r}"
    except Exception as error:
        how = f"it raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
    fix = "make the result right, or let the failure reach the caller"
    if outcome.error is not None:
        fix = "this run ended with an exception; have the check look at `outcome.error` first"
    return Finding("check", "error", f"the check failed: {how}", (), fix, outcome.replay)


def _leaks_at(now: Alive, clean: Alive) -> Line | None:
    """What was made again elsewhere, as on a second device, is not more."""
    more: collections.Counter[str] = collections.Counter()
    for counts, sign in ((now, 1), (clean, -1)):
        for (noun, _), count in counts.items():
            more[noun] += sign * count
    grown = (key for key, count in now.items() if more[key[0]] > 0 and count > clean.get(key, 0))
    return next((line for _, line in grown), None)


def _stems_from_the_fault(run: Run, error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return True
    delayed = any(
        record.task is not None or record.name == "stall" for record in run.injector.fired
    )
    for link in _causes(error):
        if isinstance(link, AclError) and (link.failure is not None or link.injected):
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
        if link.code not in _MISUSE if isinstance(link, AclError) else _raised_on_purpose(link):
            pending.append(link.__context__)


def _raised_on_purpose(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    if entry is None:
        return True
    code = entry.tb_frame.f_code
    return code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"] and not is_ours(
        code.co_filename
    )
