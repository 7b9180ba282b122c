"""What the plugin and the running test tell each other. It imports nothing heavy."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

MARK = "is_npusim_test"
"""An attribute of our tests. It has no underscore, since `@given` copies only such names."""


@dataclasses.dataclass
class Case:
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """From `npu` markers."""
    replay: str | None = None
    how_to_replay: Callable[[str], str] = "replay={!r}".format
    full_trace: bool = False
    is_strict: bool = False
    """Warnings fail it too."""
    has_failed: bool = False
    warnings: dict[Hashable, str] = dataclasses.field(default_factory=dict)
    """One for each cause, however many examples Hypothesis tries."""


running: list[Case] = []
"""Innermost last. Not a context variable: an event loop may have copied its context earlier."""


class StandIn:
    """Takes the runtime's place among a test's arguments, until a run begins."""

    def __repr__(self) -> str:
        return "<npusim.Runtime>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"`npu.{name}` exists only inside the run: use the test's own `npu` parameter"
        )


def body_of(function: Any) -> Any:
    """The test itself, under `@given`."""
    return function.hypothesis.inner_test if hasattr(function, "hypothesis") else function
