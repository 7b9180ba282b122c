"""Tells a loop that will end by itself from one that waits for another thread, by its source.

It is a guess. It decides only how patient a run is, never what a program's calls do.
"""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from types import FrameType

import attrs

from npusim.acl.python.syntax import Syntax, syntax_of
from npusim.acl.python.turns.frames import KINDS, Kind
from npusim.trace.stacks import Line

_ENDLESS_ITERATORS = ("count", "cycle", "repeat", "iter")
_VARIABLES = (ast.Name, ast.Attribute, ast.Subscript)


@attrs.frozen
class Loop:
    file: str
    lines: range
    is_bounded: bool
    """It goes through a collection, or counts towards its end."""
    is_spin: bool = False
    """It does nothing that could bring its own end about."""

    def holds(self, line: Line) -> bool:
        return line[0] == self.file and line[1] in self.lines


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames of one thread of the program, or of one callback."""
    while frame is not None and KINDS[frame.f_code.co_filename] is not Kind.DRIVER:
        yield frame
        frame = frame.f_back


def innermost_loop(frames: Iterable[FrameType]) -> Loop | None:
    has_begun = False
    for frame in frames:
        code = frame.f_code
        kind = KINDS[code.co_filename]
        if kind in (Kind.USER, Kind.LIBRARY):
            has_begun = True
            if not linecache.getlines(code.co_filename) and kind is Kind.USER:
                return Loop(code.co_filename, range(0), is_bounded=False)
            for loop in _loops(code.co_filename, syntax_of(code.co_filename)):
                if frame.f_lineno in loop.lines and loop.lines.start >= code.co_firstlineno:
                    return loop
        elif has_begun and kind in (Kind.OURS, Kind.REAL):
            break
    return None


@functools.lru_cache(maxsize=64)
def _loops(file: str, syntax: Syntax) -> list[Loop]:
    """Inner ones first."""
    loops = [
        node for node in syntax.parents if isinstance(node, ast.For | ast.AsyncFor | ast.While)
    ]
    return [_judge(file, loop) for loop in reversed(loops)]


def _judge(file: str, loop: ast.For | ast.AsyncFor | ast.While) -> Loop:
    lines = range(loop.lineno, (loop.end_lineno or loop.lineno) + 1)
    inside = list(ast.walk(loop))
    exits = [
        node.test
        for node in inside
        if isinstance(node, ast.If)
        and any(isinstance(each, ast.Break | ast.Return | ast.Raise) for each in node.body)
    ]
    if isinstance(loop, ast.While):
        exits.append(loop.test)
    elif not (
        isinstance(loop.iter, ast.Call)
        and ast.unparse(loop.iter.func).rpartition(".")[2] in _ENDLESS_ITERATORS
    ):
        return Loop(file, lines, is_bounded=True)
    in_exits = [node for test in exits for node in ast.walk(test)]
    tested = {ast.unparse(node) for node in in_exits if isinstance(node, _VARIABLES)}
    counted = {ast.unparse(node.target) for node in inside if isinstance(node, ast.AugAssign)}
    stored = {
        ast.unparse(node)
        for node in inside
        if isinstance(node, _VARIABLES) and not isinstance(node.ctx, ast.Load)
    }
    calls = any(isinstance(node, ast.Call) and node not in in_exits for node in inside)
    return Loop(file, lines, bool(tested & counted), is_spin=not (calls or tested & stored))
