"""Generated host programs: what is drawn, and the runnable result."""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Callable
from typing import Any

import attrs
from hypothesis import strategies as st

from npusim.api.runtime import Runtime
from npusim.support.bad_input import whole_number
from npusim.testing.strategies.writer import ACTIONS, PARTS, WAYS, Step, Writer

_MOST = 64


@attrs.frozen(repr=False)
class Program:
    """A scenario's `main`. Its repr is the scenario's source."""

    source: str
    races: bool
    """Whether two of its accesses conflict with nothing to order them."""

    def __call__(self, rt: Runtime) -> Any:
        return self.func(rt)

    @property
    def func(self) -> Callable[[Runtime], Any]:
        return _load(self.source)

    def __repr__(self) -> str:
        return self.source

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise show the call that made it."""
        printer.text(f"\n{self.source}")


@functools.lru_cache(maxsize=32)
def _load(source: str) -> Callable[[Runtime], Any]:
    # Named by its text, so that findings quote the right lines and logs are the same anywhere.
    name = f"program_{hashlib.sha256(source.encode()).hexdigest()[:8]}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace: dict[str, Any] = {"__name__": "npusim_program"}
    exec(compile(source, name, "exec", dont_inherit=True), namespace)
    main: Callable[[Runtime], Any] = namespace["main"]
    return main


def programs(
    *, synchronized: bool = True, threads: int = 2, streams: int = 3, max_steps: int = 20
) -> st.SearchStrategy[Program]:
    """Valid host programs, for `main`, with up to this many threads, streams and steps.

    Under any schedule, a synchronized one has no finding and returns the same value. With
    `synchronized=False` some orderings are left out, and `program.races` says if that matters.
    """
    threads = whole_number("threads", threads, 1, _MOST)
    streams = whole_number("streams", streams, 1, _MOST)
    max_steps = whole_number("max_steps", max_steps, 1)
    step = st.builds(
        Step,
        action=st.sampled_from(ACTIONS),
        stream=st.integers(0, streams - 1),
        buffer=st.integers(0, 1),
        part=st.sampled_from(list(PARTS)),
        way=st.sampled_from(WAYS if synchronized else (None, None, *WAYS)),
    )

    @st.composite
    def program(draw: st.DrawFn) -> Program:
        writer = Writer(draw(st.integers(1, threads)))
        # Two lists are longer than one, and still shrink by deletion.
        first = draw(st.lists(step, max_size=max_steps))
        for each in first + draw(st.lists(step, max_size=max_steps - len(first))):
            writer.add(each)
        return Program(writer.source(), writer.races)

    return program()
