"""The short texts on and about bars, from the fields of log events."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from npusim.support.bad_input import shortened
from npusim.trace.codes import Code

_LONGEST = 300
_NOT_ARGUMENTS = ("result", "complete", "error", "address", "physical_device", "waits_for")
_ANSWERS = ("result", "complete")
_PREFIXES = {
    **dict.fromkeys(("aclrt", "aclnn"), ""),
    "aclmdlRICapture": "Capture",
    "aclmdlRI": "Graph",
    "aclmdl": "Model",
    "acl": "",
}
_CODE_QUERIES = ("aclrtPeekAtLastError", "aclrtGetLastError")


def code_text(number: Any) -> str:
    try:
        return f"{number} {Code(number).name}"
    except ValueError:
        return str(number)


def call_label(name: str) -> str:
    for prefix, short in _PREFIXES.items():
        if name.startswith(prefix):
            return short + name.removeprefix(prefix)
    return name.replace("_", " ")


def task_label(kind: str, name: str, subject: str | None) -> str:
    """`subject` is the event or notify that it acts on."""
    if kind.startswith("graph"):
        return f"replay {name}" if kind == "graph" else "wait"
    if name != kind:
        return name
    return f"{kind.partition('_')[0]} {subject}" if subject else kind.replace("_", " ")


def answer(name: str, detail: Mapping[str, Any]) -> str:
    for key in _ANSWERS:
        if key in detail:
            return code_text(detail[key]) if name in _CODE_QUERIES else _text(detail[key])
    return ""


def note(detail: Mapping[str, Any]) -> str:
    if "waits_for" in detail:
        return _text(f"waits for {detail['waits_for']}")
    if "error" in detail:
        return _text(detail["error"])
    return _text({key: value for key, value in detail.items() if key not in _NOT_ARGUMENTS})


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        value = " ".join([f"{key}={item}" for key, item in value.items() if item is not None])
    return shortened(str(value), _LONGEST)
