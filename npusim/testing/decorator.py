"""`@npusim.test`: a test that is run under many schedules."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeAlias, Unpack, overload

from npusim.session.options import RunKeywords
from npusim.support.bad_input import BadInput, unknown
from npusim.testing.case import body_of
from npusim.testing.wrapping import ACL, as_plain_test

AsyncTest: TypeAlias = Callable[..., Awaitable[object] | None]
PlainTest: TypeAlias = Callable[..., None]


class _Keywords(RunKeywords, total=False):
    schedules: int | None
    duration: float | str | None
    strategy: Literal["mixed", "random", "pct", "overtake", "exhaustive"]
    max_failures: int | None
    jobs: int | None
    cluster: str | None
    logger: Any


@overload
def test(function: AsyncTest, /) -> PlainTest: ...
@overload
def test(**options: Unpack[_Keywords]) -> Callable[[AsyncTest], PlainTest]: ...
def test(function: AsyncTest | None = None, /, **options: Unpack[_Keywords]) -> Any:
    """Explore a test, and fail with the first failing schedule, shrunk.

    The test is an `async def test_x(rt)`, or a plain `def` whose code says `import acl`.
    This takes the options of `explore`; `schedule` or `replay` makes just that one run, and
    `logger` gets the records of a failing one. Other parameters are left to pytest and `@given`.
    """
    __tracebackhide__ = True
    for name in options:
        if name not in _Keywords.__annotations__:
            raise BadInput(unknown("option", name, _Keywords.__annotations__))

    def decorate(function: AsyncTest) -> Any:
        __tracebackhide__ = True
        return as_plain_test(function, _runtime_parameter(function), options)

    return decorate if function is None else decorate(function)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it where imported


def _runtime_parameter(function: Any) -> str:
    __tracebackhide__ = True
    if not callable(function):
        raise TypeError("name each option, as in `@npusim.test(schedules=200)`")
    body = body_of(function)
    names = [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
        and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    if not inspect.iscoroutinefunction(body) and not {"rt", "npu"} & {*names}:
        return ACL
    if not inspect.iscoroutinefunction(body) or not names:
        name = function.__name__ if inspect.isfunction(function) else "test_x"
        raise TypeError(
            f"`@npusim.test` gives an async test the runtime: write `async def {name}(rt)`"
        )
    return next((name for name in ("rt", "npu") if name in names), names[0])
