"""Turns an async test into a plain function that runs it on npusim, inside `@given` if need be."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import trio

from npusim.api.runtime import Runtime
from npusim.api.scenario import definition_of
from npusim.targets import UsesAcl
from npusim.testing.case import MARK, Case, StandIn, running
from npusim.testing.judging import judge

ACL = "acl"
"""In place of the runtime's parameter: the test is a plain one, and may take the module."""

Search = Mapping[str, Any] | None
"""The options of `@npusim.test`, or None for the one run of the `npu` fixture."""


@attrs.frozen
class _Main:
    """A test with its other arguments, as a scenario's `main`."""

    func: Callable[..., Any]
    parameter: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int
    prepare_thread: Callable[[], None] | None

    @property
    def __globals__(self) -> Any:  # for `DEVICES`
        return getattr(inspect.unwrap(self.func), "__globals__", {})

    def __call__(self, rt: Runtime) -> Any:
        if self.prepare_thread is not None:
            self.prepare_thread()
        before, after = self.args[: self.position], self.args[self.position :]
        if after:
            return self.func(*before, rt, *after, **self.kwargs)
        return self.func(*before, **self.kwargs | {self.parameter: rt})


def as_plain_test(function: Any, parameter: str, search: Search) -> Any:
    """Its signature lacks `parameter`, so that neither pytest nor Hypothesis tries to fill it."""
    if hasattr(function, "hypothesis"):
        plain = _around_given(function, parameter, search)
    else:
        plain = _runner(function, parameter, search)
    signature = inspect.signature(function)
    others = [each for each in signature.parameters.values() if each.name != parameter]
    plain.__signature__ = signature.replace(parameters=others)
    return plain


def _runner(function: Any, parameter: str, search: Search) -> Any:
    if parameter == ACL and not inspect.iscoroutinefunction(function):
        return _acl_runner(function, search)
    position = list(inspect.signature(function).parameters).index(parameter)

    @functools.wraps(function)
    def run_test(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if args[position:] and isinstance(args[position], StandIn):
            args = args[:position] + args[position + 1 :]
        main = _Main(function, parameter, args, kwargs, position, _carry_example())
        judge(main, search, running[-1] if running else Case())

    setattr(run_test, MARK, True)
    return run_test


def _acl_runner(function: Any, search: Search) -> Any:
    takes_it = ACL in inspect.signature(function).parameters

    @functools.wraps(function)
    def run_test(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        from npusim.testing.swapping import our_acl

        with our_acl() as acl:
            test = functools.partial(function, *args, **kwargs | ({ACL: acl} if takes_it else {}))
            main = UsesAcl(test, definition_of(inspect.unwrap(function)))
            judge(main, search, running[-1] if running else Case())

    setattr(run_test, MARK, True)
    return run_test


def _carry_example() -> Callable[[], None] | None:
    """Under pytest-trio a run gets a real thread of its own, where `assume` has to work too."""
    control = sys.modules.get("hypothesis.control")
    variable = getattr(control, "_current_build_context", None)
    if variable is None or variable.value is None or not trio.lowlevel.in_trio_run():
        return None
    return functools.partial(setattr, variable, "value", variable.value)


def _around_given(given: Any, parameter: str, search: Search) -> Any:
    """Each example gets runs of its own."""
    if not hasattr(given.hypothesis.inner_test, MARK):
        given.hypothesis.inner_test = _runner(given.hypothesis.inner_test, parameter, search)

    @functools.wraps(given)
    def run_examples(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        # `@settings`, `@example` and the like have written to us, but `given` reads its own.
        for name, value in vars(run_examples).items():
            if name.startswith(("_hypothesis", "hypothesis")):
                setattr(given, name, value)
        takes_it = parameter in inspect.signature(given).parameters
        given(*args, **kwargs | ({parameter: StandIn()} if takes_it else {}))

    setattr(run_examples, MARK, True)
    return run_examples


def lift_deadline(given: Any) -> None:
    """Hypothesis's usual 200 ms for an example is too little for a search. A chosen one stays."""
    from hypothesis import settings

    chosen = getattr(given, "_hypothesis_internal_use_settings", None)
    if chosen is not None and chosen.deadline == settings().deadline:
        given._hypothesis_internal_use_settings = settings(chosen, deadline=None)
