"""Puts a finding's advice in the language of the program that it is about.

The layers below write advice once: for the async API, or with C's names where only C and pyACL
can meet it. Here it is turned into C's, and from there into pyACL's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

import attrs

from npusim.trace.findings import Finding, Site

Dialect: TypeAlias = Literal["async", "pyacl", "c"]
Naming: TypeAlias = Callable[[str], str | None]
"""From the name of a C function to a front end's name for it, if that has one."""

_FUNCTIONS = {
    "abort_device": "aclrtDeviceTaskAbort",
    "context.destroy": "aclrtDestroyContext",
    "enable_peer_access": "aclrtDeviceEnablePeerAccess",
    "error_verbose": "aclrtGetErrorVerbose",
    "event.destroy": "aclrtDestroyEvent",
    "executor.destroy": "aclDestroyAclOpExecutor",
    "graph.destroy": "aclmdlRIDestroy",
    "notify.destroy": "aclrtDestroyNotify",
    "physical.free": "aclrtFreePhysical",
    "process_report": "aclrtProcessReport",
    "repair": "aclrtRepairError",
    "rt.free": "aclrtFree",
    "rt.on_exception": "aclrtSetExceptionInfoCallback",
    "rt.release": "aclrtReleaseMemAddress",
    "set_context": "aclrtSetCurrentContext",
    "set_device": "aclrtSetDevice",
    "stream.destroy": "aclrtDestroyStream",
    "stream.memset": "aclrtMemsetAsync",
    "write_value": "aclrtValueWrite",
}
_ASYNC_CALL = re.compile(r"`(?:await )?([a-z_.]+)(?:\([^`]*\))?`")

# What only the async API has, and what C or pyACL has in its place.
_PHRASES = [
    (re.compile(pattern), {"c": c, "pyacl": c if pyacl is None else pyacl})
    for pattern, c, pyacl in (
        (r"`aclrtFree`(?=, or make)", "`aclrtFree` (`aclrtFreeHost` for pinned memory)", None),
        (r", or (make|use|reserve) it in an? `(async )?with` block", "", None),
        (r"`rt\.signal\(\)`", "a mutex with a condition variable", "a `threading.Event`"),
        (r" without an `await`, so no other thread ran", " while nothing changed", None),
        (r"threads switch only at `await`: put .*? in the loop", "bound the loop", None),
        (r"write `await rt\.sleep.*", "make a call, sleep or wait on a lock in the loop", None),
        (r"await something between submissions", "synchronize between submissions", None),
        (r"; or spawn it as a daemon", "", "; or make it a daemon thread"),
        (r"or make the view smaller", "or pass a smaller size or shape", None),
        (r", such as `malloc\(1, \"uint64\"\)`", "", None),
        (r", or an `ops\.WorkspacePool`|; `ops\.PlanCache` does", "", None),
        (r"count with (`\w+`) and wait with \"geq\"", r"count with \1 and `aclrtValueWait`", None),
    )
]

_EVENTS = {
    '"ex"': '`aclrtCreateEventExWithFlag` makes an "ex" event',
    '"sync"': '`aclrtCreateEventWithFlag` makes a "sync" event',
}

_C_NAME = re.compile(r"\bacl(?:rt|mdl|sys)?[A-Z]\w*")


def in_dialect(finding: Finding, dialect: Dialect, name_of: Naming) -> Finding:
    """Call it only once for a finding. An exception's message is the program's text, and stays."""
    if dialect == "async":
        return finding
    is_its_own = finding.kind == "exception"
    message = finding.message if is_its_own else _reworded(finding.message, dialect, name_of)
    fix = finding.fix if is_its_own else _ASYNC_CALL.sub(_in_c, finding.fix)
    if made := [text for kind, text in _EVENTS.items() if kind in fix and not is_its_own]:
        fix += f" (with the flag ACL_EVENT_SYNC, which is 1, {' and '.join(made)})"
    sites, fix = renamed_sites(finding.sites, name_of), _reworded(fix, dialect, name_of)
    return attrs.evolve(finding, message=message, sites=sites, fix=fix)


def renamed_sites(sites: Iterable[Site], name_of: Naming) -> tuple[Site, ...]:
    """With the front end's names for C's functions."""
    return tuple(attrs.evolve(site, what=_renamed(site.what, name_of)) for site in sites)


def _in_c(call: re.Match[str]) -> str:
    return f"`{_FUNCTIONS[call[1]]}`" if call[1] in _FUNCTIONS else call[0]


def _reworded(text: str, dialect: Dialect, name_of: Naming) -> str:
    for pattern, replacements in _PHRASES:
        text = pattern.sub(replacements[dialect], text)
    return _renamed(text, name_of)


def _renamed(text: str, name_of: Naming) -> str:
    return _C_NAME.sub(lambda name: name_of(name[0]) or name[0], text)
