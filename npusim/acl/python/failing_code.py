"""A failing code that knows whether the program has looked at it (P1).

Its operators tell that. Compiled code, such as `json`'s, reads an `int` without them; so a code
that the source hands on to something else is never said to have been dropped.
"""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Literal, TypeAlias

from npusim.acl.python.syntax import Syntax, syntax_of
from npusim.acl.returned import Returned, ReturnedCodes
from npusim.support.ownership import is_ours

_Fate: TypeAlias = Literal["in_sight", "returned", "handed_on"]

_LOOKS = "eq ne lt le gt ge bool hash str repr format int index add radd sub rsub or ror and rand"
_CHECKERS = re.compile(r"check|assert|verify|ensure|expect|^ok$", re.IGNORECASE)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_TESTS = (ast.Expr, ast.Compare, ast.If, ast.While, ast.Assert, ast.UnaryOp, ast.FormattedValue)


class FailingCode(int):
    _on_look: Callable[[], None]

    @classmethod
    def of(cls, codes: ReturnedCodes, returned: Returned, caller: FrameType | None) -> FailingCode:
        code = cls(returned.error.code)
        code._on_look = functools.partial(codes.looked_at, returned)
        returned.seen = None if _is_handed_on(caller) else False
        return code

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _note_looks(name: str) -> None:
    plain = getattr(int, "__repr__" if name == "__str__" else name)

    def look(self: FailingCode, *others: object) -> Any:
        for code in (self, *others):
            if isinstance(code, FailingCode):
                code._on_look()
        return plain(self, *others)

    setattr(FailingCode, name, look)


for _word in _LOOKS.split():
    _note_looks(f"__{_word}__")


def _is_handed_on(frame: FrameType | None) -> bool:
    """What the call that this frame is making gives. Without its source, nobody can tell."""
    while frame is not None and not is_ours(file := frame.f_code.co_filename):
        if (fate := _source(syntax_of(file)).fate_of_call(frame)) != "returned":
            return fate == "handed_on"
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=64)
def _source(syntax: Syntax) -> _Source:
    return _Source(syntax)


class _Source:
    def __init__(self, syntax: Syntax) -> None:
        self._syntax = syntax
        self._parents = syntax.parents
        self._fates: dict[ast.AST, _Fate] = {}

    def fate_of_call(self, frame: FrameType) -> _Fate:
        return "handed_on" if (call := self._syntax.call_in(frame)) is None else self._fate(call)

    def _fate(self, value: ast.AST) -> _Fate:
        if value not in self._fates:
            self._fates[value] = "handed_on"  # should it lead back to itself
            fates = set(self._uses(value))
            worst = (each for each in ("handed_on", "returned") if each in fates)
            self._fates[value] = next(worst, "in_sight")
        return self._fates[value]

    def _uses(self, value: ast.AST) -> Iterator[_Fate]:
        """`value` is the code, or a tuple that ends with it."""
        match user := self._parents[value]:
            case ast.Return() | ast.Lambda():
                yield "returned"
            case ast.Assign(targets=targets):
                for target in targets:
                    yield from self._uses_of_variable(target, user)
            case ast.AnnAssign(target=target):
                yield from self._uses_of_variable(target, user)
            case ast.IfExp() | ast.BoolOp():
                yield self._fate(user)
            case ast.Subscript(slice=ast.Constant(value=0)):
                pass
            case ast.Tuple() if isinstance(self._parents[user], ast.Expr):
                pass
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                yield "in_sight" if _CHECKERS.search(name) else "handed_on"
            case _:
                yield "in_sight" if isinstance(user, _TESTS) else "handed_on"

    def _uses_of_variable(self, target: ast.expr, assignment: ast.stmt) -> Iterator[_Fate]:
        """Up to the statement of the same block that gives it another value."""
        if (name := _holder(target)) is None:
            yield "handed_on"
            return
        scope = self._parents[assignment]
        while not isinstance(scope, _SCOPES):
            scope = self._parents[scope]
        rebindings = [
            _end(each)
            for each in self._syntax.after(assignment)
            if isinstance(each, ast.Assign) and name in map(_holder, each.targets)
        ]
        start, stop = _end(assignment), min(rebindings, default=(sys.maxsize, 0))
        for node in ast.walk(scope):
            if isinstance(node, ast.Global | ast.Nonlocal) and name in node.names:
                yield "handed_on"
            elif isinstance(node, ast.Name) and node.id == name and start < _end(node) < stop:
                yield self._fate(node) if isinstance(node.ctx, ast.Load) else "in_sight"


def _holder(target: ast.expr) -> str | None:
    """The variable that gets the code."""
    last = target.elts[-1] if isinstance(target, ast.Tuple) and target.elts else target
    return last.id if isinstance(last, ast.Name) else None


def _end(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
