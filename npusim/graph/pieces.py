"""A rewrite's operators as a graph of their own, to be verified at other shapes (X5)."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import attrs

from npusim.graph.dataflow import Dataflow, Node
from npusim.graph.planning import planned
from npusim.graph.rewriting import Rewrite
from npusim.graph.values import Value, View
from npusim.ops.declaration import BadArgument
from npusim.ops.library.conversion import cast
from npusim.ops.selection import Selector


def pieces_of(rewrite: Rewrite, selector: Selector) -> Iterator[Dataflow]:
    """With the inputs that it has, then with new ones, since a slice pins its source's lengths."""
    nodes = [*dict.fromkeys([*rewrite.nodes, *rewrite.behind])][::-1]
    nodes.sort(key=lambda node: node.position)
    if not rewrite.added:
        with contextlib.suppress(BadArgument):
            nodes.append(_reader(rewrite.nodes[0], selector))
    yield (piece := Dataflow(nodes))
    fresh: dict[View, View] = {}

    def detached(view: View) -> View:
        if view.value in piece.producers:
            return view
        return fresh.setdefault(view, Value(view.shape, view.dtype).whole)

    yield Dataflow(
        attrs.evolve(node, inputs={name: detached(view) for name, view in node.inputs.items()})
        for node in nodes
    )


def _reader(root: Node, selector: Selector) -> Node:
    """A result that becomes a view can be compared only in what reads it."""
    place, result = attrs.evolve(root, position=root.position + 1), root.result
    copy = Value(result.shape, result.dtype).whole
    return planned(selector, place, cast, {"self": result}, {"out": copy}, {"dtype": result.dtype})
