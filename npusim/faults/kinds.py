"""The kinds of fault: where each can strike, and what it does there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from npusim.runtime.call import Call
from npusim.runtime.launch import Launch
from npusim.runtime.task import Task
from npusim.support.bad_input import BadInput
from npusim.trace.codes import Code, parse_code

if TYPE_CHECKING:
    from npusim.faults.fault import Fault


@attrs.frozen
class FaultKind:
    name: str
    on_kernel: Callable[[Task, Fault], None] | None = None
    on_call: Callable[[Call, Fault], None] | None = None
    options: Mapping[str, Callable[[Any], Any]] = attrs.field(factory=dict)
    """Its own keys, each with the function that checks a value."""
    required: tuple[str, ...] = ()


def _trap(task: Task, fault: Fault) -> None:
    assert isinstance(task, Launch)
    task.doom = task.exception("injected trap")


def _call_error(call: Call, fault: Fault) -> None:
    raise call.error(Code(fault.options["code"]), "injected error")


def _error_code(value: object) -> int:
    if (code := parse_code(value)) is Code.SUCCESS:
        raise BadInput("code must be an error, such as 207001, and 0 is success")
    return int(code)


KINDS = {
    kind.name: kind
    for kind in (
        FaultKind("trap", on_kernel=_trap),
        FaultKind(
            "call_error",
            on_call=_call_error,
            options={"code": _error_code},
            required=("call", "code"),
        ),
    )
}
