"""How many items a kernel's pointer covers: C's integer arithmetic on its other arguments."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from npusim.support.bad_input import BadInput, quoted, unknown

MAX_EXTENT_CHARACTERS = 200

Extent: TypeAlias = Callable[[Mapping[str, Any]], int]
"""Takes the arguments by name. May raise `ZeroDivisionError`."""


def _divide(left: int, right: int) -> int:
    quotient = abs(left) // abs(right)  # C rounds towards zero
    return quotient if (left < 0) == (right < 0) else -quotient


_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda left, right: left - right * _divide(left, right),
}


def parse_extent(text: str, types: Mapping[str, np.dtype[Any]]) -> Extent:
    """`types` are those of the names that it may use."""
    if len(text) > MAX_EXTENT_CHARACTERS:
        raise BadInput(f"an extent is longer than the limit of {MAX_EXTENT_CHARACTERS} characters")
    try:
        return _number(ast.parse(text.replace("->", ".").strip(), mode="eval").body, types)
    except BadInput:
        raise
    except (SyntaxError, ValueError):
        what = "whole numbers, integer arguments, + - * / % and brackets"
        raise BadInput(f"the extent {quoted(text)} must be made of {what}") from None


def _number(node: ast.expr, types: Mapping[str, np.dtype[Any]]) -> Extent:
    match node:
        case ast.Constant(value=int(number)):
            return lambda _: number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            apply, one, other = _OPERATORS[type(op)], _number(left, types), _number(right, types)
            return lambda values: apply(one(values), other(values))
    fetch, dtype = _argument(node, types)
    if dtype.kind not in "iu":
        raise BadInput(f"`{ast.unparse(node)}` is not an integer, so it can't be in an extent")
    return lambda values: int(fetch(values))


def _argument(
    node: ast.expr, types: Mapping[str, np.dtype[Any]]
) -> tuple[Callable[[Mapping[str, Any]], Any], np.dtype[Any]]:
    match node:
        case ast.Name(name):
            if name not in types:
                raise BadInput(unknown("number in an extent", name, types))
            return operator.itemgetter(name), types[name]
        case ast.Attribute(value, field):
            struct, dtype = _argument(value, types)
            if field not in (dtype.names or ()):
                raise BadInput(
                    unknown(f"field of `{ast.unparse(value)}`", field, dtype.names or ())
                )
            return lambda values: struct(values)[field], dtype[field]
        case ast.Subscript(value, ast.Constant(value=int(index))):
            array, dtype = _argument(value, types)
            if not dtype.shape or index >= dtype.shape[0]:
                raise BadInput(f"`{ast.unparse(value)}` has no item {index}")
            return lambda values: array(values)[index], np.dtype((dtype.base, dtype.shape[1:]))
    raise SyntaxError
