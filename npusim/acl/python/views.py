"""Guesses from the source what a new view is for, since a read of one leaves no trace."""

from __future__ import annotations

import ast
import functools
import re
from types import FrameType
from typing import Literal, TypeAlias

from npusim.acl.python.syntax import Syntax, syntax_of

_Use: TypeAlias = Literal["read", "write"] | None

_WAITS = re.compile(r"(?<!a)sync|wait")


def first_use(frame: FrameType) -> _Use:
    """What the program does with the whole view at once. None if that is neither."""
    syntax = syntax_of(frame.f_code.co_filename)
    return "read" if (call := syntax.call_in(frame)) is None else _use_of_call(syntax, call)


@functools.lru_cache(maxsize=256)
def _use_of_call(syntax: Syntax, call: ast.Call) -> _Use:
    match statement := syntax.parents[call]:
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as name]):
            return "read" if _is_read_first(syntax, name, syntax.after(statement)) else None
    return _use(syntax, call)


def _use(syntax: Syntax, view: ast.AST) -> _Use:
    match syntax.parents[view], syntax.parents.get(syntax.parents[view]):
        case ast.Subscript(ctx=ast.Store(), value=value, slice=index), ast.Assign() if (
            value is view
        ):
            return "write" if ast.unparse(index) in (":", "...") else None
        case ast.Attribute(attr="fill"), ast.Call():
            return "write"
        case ast.Call(args=[target, _], keywords=[]) as call, _ if target is view:
            return "write" if _name_of(call) == "copyto" else "read"
    return "read"


def _is_read_first(syntax: Syntax, name: ast.expr, statements: list[ast.stmt]) -> bool:
    """It may be, unless its block waits or stores into it before any other use."""
    spelling = ast.unparse(name)
    for statement in statements:
        nodes = [node for node in ast.walk(statement) if isinstance(node, ast.expr)]
        uses = [
            each for each in nodes if type(each) is type(name) and ast.unparse(each) == spelling
        ]
        waits = [each.lineno for each in nodes if _WAITS.search(_name_of(each))]
        if waits and all(min(waits) < use.lineno for use in uses):
            return False
        if uses:
            return any(_use(syntax, use) == "read" for use in uses)
    return True


def _name_of(call: ast.expr) -> str:
    match call:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""
