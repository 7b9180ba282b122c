"""The program's source as a tree, for guesses at what it does that leaves no trace."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import warnings
from types import FrameType


class Syntax:
    def __init__(self, tree: ast.Module) -> None:
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        # By their ends: a method call over several lines is said to begin at its name.
        self._calls = {
            (node.end_lineno, node.end_col_offset): node
            for node in self.parents
            if isinstance(node, ast.Call)
        }

    def call_in(self, frame: FrameType) -> ast.Call | None:
        """The one that the frame is making."""
        positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
        _, line, _, column = next(positions)
        return self._calls.get((line, column))

    def after(self, statement: ast.stmt) -> list[ast.stmt]:
        """The rest of its block."""
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        block = next(each for each in fields if isinstance(each, list) and statement in each)
        return block[block.index(statement) + 1 :]


def syntax_of(file: str) -> Syntax:
    """An empty one, if the source can't be had."""
    return _parsed("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> Syntax:
    try:
        with warnings.catch_warnings(action="ignore"):
            return Syntax(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return Syntax(ast.parse(""))
