"""The precision table's replacement: the same operator on narrower tensors, between casts (X2).

Each result is cast back, so the graph is whole after every rewrite and can be bisected. The next
operator takes the narrow tensor from behind that cast, which is dropped if nothing else reads it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.graph.dataflow import Changes, Dataflow, Node
from npusim.graph.planning import planned
from npusim.graph.replacing import Refusal
from npusim.graph.terms import FAMILIES
from npusim.graph.values import Value, View
from npusim.ops.declaration import BadArgument
from npusim.ops.library.conversion import cast
from npusim.ops.selection import Selector

_ANY_FLOAT = ("mask", "bias", "gamma", "residual")


def _may_stay_wide(node: Node, name: str) -> bool:
    is_norms_weight = name == "weight" and node.name in FAMILIES["norm"]
    return name in _ANY_FLOAT or is_norms_weight or node.name in FAMILIES["arithmetic"]


class Narrower:
    def __init__(
        self, graph: Dataflow, selector: Selector, dtype: np.dtype[Any], softmax_fp32: bool
    ) -> None:
        self._graph, self._selector, self._dtype = graph, selector, dtype
        self._softmax_fp32 = softmax_fp32
        self._casts: dict[tuple[View, object], Value] = {}

    def changes(self, node: Node, only_if_fed: bool) -> Changes:
        wide = {name: view for name, view in node.inputs.items() if view.dtype == np.float32}
        if node.result.dtype != np.float32 or not wide or node.name == "cast":
            raise Refusal("it is not in float32")
        ready = {name: self._behind_cast(node, view) for name, view in wide.items()}
        if only_if_fed and not any(ready.values()):
            raise Refusal("none of its inputs is narrow")
        casts: list[Node] = []
        inputs = dict(node.inputs)
        for name, view in wide.items():
            narrow = ready[name] or (view if _may_stay_wide(node, name) else None)
            inputs[name] = narrow or self._narrowed(node, view, casts)
        name, result = next(iter(node.outputs.items()))
        target = result.value.whole if result.value.is_dense else result
        value = Value(target.shape, self._dtype)
        outputs = {**node.outputs, name: result.of(value) if result.value.is_dense else value.whole}
        settings = dict(node.settings)
        if "softmax_dtype" in settings and not self._softmax_fp32:
            settings["softmax_dtype"] = self._dtype
        try:
            same = planned(
                self._selector, node, node.declaration, inputs, outputs, settings, node.absorbed
            )
        except BadArgument as error:
            raise Refusal(str(error)) from None
        return {node: (*casts, same, self._cast(node, value.whole, target))}

    def _behind_cast(self, node: Node, view: View) -> View | None:
        producer = self._graph.producers.get(view.value)
        if producer is None or producer.declaration is not cast:
            return None
        narrow = producer.inputs["self"]
        is_current = view.value.home is None or producer.segment == node.segment
        is_ours = narrow.value.home is None and is_current
        is_alike = narrow == narrow.value.whole and narrow.of(view.value) == producer.result
        return (
            view.of(narrow.value) if is_ours and is_alike and narrow.dtype == self._dtype else None
        )

    def _narrowed(self, node: Node, view: View, casts: list[Node]) -> View:
        """One cast serves every reader of the whole value, however they view it."""
        is_whole = view.value.is_dense and view.size == view.value.whole.size
        source = view.value.whole if is_whole else view
        value = self._casts.get((source, node.segment))
        is_made = value in self._graph.producers or any(c.result.value is value for c in casts)
        if value is None or not is_made:
            value = self._casts[source, node.segment] = Value(source.shape, self._dtype)
            casts.append(self._cast(node, source, value.whole))
        return view.of(value) if is_whole else value.whole

    def _cast(self, place: Node, source: View, target: View) -> Node:
        settings = {"dtype": target.dtype}
        return planned(self._selector, place, cast, {"self": source}, {"out": target}, settings)
