"""Finds users' operators that update an output, as one does that puts a row into a cache.

A declaration can't say so, and such a result is no value of its own: moved to another address, it
would lose the rest of its items.
"""

from __future__ import annotations

from npusim.graph.dataflow import Dataflow, Node
from npusim.graph.evaluation import Samples, evaluate
from npusim.ops.library.catalogue import BUILT_IN


def updaters(graph: Dataflow) -> set[int]:
    """Their positions."""
    return {
        node.position
        for node in graph
        if node.plan and BUILT_IN.get(node.name) is not node.declaration and _updates(node)
    }


def _updates(node: Node) -> bool:
    for samples in (Samples(0, shuffles=False), Samples(1, shuffles=True)):
        try:
            one, other = (evaluate(node, samples.of, blank) for blank in (0, 1))
        except Exception:  # the samples don't suit it, so there is no telling
            return True
        if any(one[value].tobytes() != other[value].tobytes() for value in one):
            return True
    return False
