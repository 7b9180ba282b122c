"""What keeps operators from being fused, each with the operator to blame and why (X3, X4)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from npusim.graph.dataflow import Dataflow, Node
from npusim.graph.terms import FAMILIES
from npusim.graph.values import Value, View

_ELEMENTWISE = (*FAMILIES["elementwise"], *FAMILIES["arithmetic"])
_REDUCTIONS = ("reduce_sum", "mean")
_MOST_EXTRAS = 3
_LONGEST_BY_HAND = 16


@attrs.frozen
class Flaw:
    node: Node
    reason: str


def in_edge(graph: Dataflow, view: View, reader: Node, root: Node) -> Flaw | None:
    """Why the operator that wrote `view` can't vanish into one that runs where `root` does."""
    producer = graph.producers[view.value]
    result = f"the result of `{producer.name}`"
    if view.value.home is not None or len(graph.readers[view.value]) > 1:
        return _other_use(graph, producer, view.value, result, reader)
    if view != producer.result:
        return Flaw(reader, f"it reads {result} through a slice, a transpose or a reshape")
    if sum(each.value is view.value for each in reader.inputs.values()) > 1:
        return Flaw(reader, f"it reads {result} twice")
    if producer.segment != root.segment:
        return Flaw(producer, f"another stream or the host can act between it and `{root.name}`")
    for name, each in producer.inputs.items():
        if each.value.until < root.position:
            why = f"it overwrites `{name}` of `{producer.name}` before `{root.name}` runs"
            return Flaw(_at(graph, each.value.until, producer), why)
    return further_output(graph, producer)


def further_output(graph: Dataflow, node: Node) -> Flaw | None:
    for name, view in list(node.outputs.items())[1:]:
        if graph.is_needed(view.value):
            return _other_use(graph, node, view.value, f"`{name}` of `{node.name}`", None)
    return None


def _other_use(graph: Dataflow, producer: Node, value: Value, what: str, own: Node | None) -> Flaw:
    if value.kept is not None:
        return Flaw(_at(graph, value.kept.by, producer), f"{what} {value.kept.why}")
    other = next(reader for reader in graph.readers[value] if reader is not own)
    return Flaw(other, f"it is another consumer of {what}")


def _at(graph: Dataflow, position: int | None, otherwise: Node) -> Node:
    slot = None if position is None else graph.slots.get(position)
    return slot[-1] if slot else otherwise


def other_argument(node: Node, name: str, actual: Any, wanted: Any) -> Flaw:
    if isinstance(actual, View) and isinstance(wanted, View):
        return Flaw(node, f"its `{name}` is not the tensor that the pattern has elsewhere")
    return Flaw(node, f"its `{name}` is {actual}, where the pattern has {wanted}")


def by_hand(first: Node, expected: str) -> Flaw:
    why = f"it stands where the pattern has `{expected}`; if that is written by hand here, call it"
    return Flaw(first, why)


def _light_producer(graph: Dataflow, value: Value) -> Node | None:
    node = graph.producers.get(value)
    return node if node and node.plan and node.plan.algorithm.core != "cube" else None


def extras(graph: Dataflow, view: View, most: int = _MOST_EXTRAS) -> Iterator[tuple[Node, View]]:
    """The light operator that wrote `view`, with each tensor of that size shortly before it."""
    node = _light_producer(graph, view.value)
    if node is None or not most or node.name in FAMILIES["norm"]:
        return
    for before in node.inputs.values():
        if before.size == view.size:
            yield node, before
            yield from ((node, further) for _, further in extras(graph, before, most - 1))


def stand_ins(graph: Dataflow, view: View, expected: str) -> Iterator[tuple[Node, View]]:
    """Where `expected` may be written by hand: its first operator, and the one tensor it takes."""
    waiting, names = [view.value], list[str]()
    should_reduce = expected == "softmax" or "norm" in expected
    for _ in range(_LONGEST_BY_HAND):
        nodes = [_light_producer(graph, value) for value in waiting]
        node = max(filter(None, nodes), key=lambda each: each.position, default=None)
        if node is None or node.name not in (*_ELEMENTWISE, *_REDUCTIONS):
            return
        names.append(node.name)
        del waiting[nodes.index(node)]
        views = [v for v in node.inputs.values() if v.size > 1 or v.value in graph.producers]
        waiting = list(dict.fromkeys([*waiting, *(each.value for each in views)]))
        reduces = any(name in _REDUCTIONS for name in names)
        is_enough = len(names) > 1 or expected == "activation"
        if len(waiting) == 1 and views and is_enough and reduces == should_reduce:
            yield node, views[0]


def begins_activation(graph: Dataflow, node: Node) -> View | None:
    """Its input, if it looks like the start of an activation that is written out by hand."""
    views = [view for view in node.inputs.values() if view.size > 1]
    if not views or any(view != views[0] for view in views):
        return None
    readers = graph.readers[views[0].value]
    if len(readers) > _LONGEST_BY_HAND or any(each.name not in _ELEMENTWISE for each in readers):
        return None
    is_first = all(node.position <= each.position for each in readers)
    only_scales = len(readers) == 1 and node.name in ("adds", "muls", "cast")
    return views[0] if is_first and not only_scales else None
