"""Optimizing a captured graph."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from npusim.api.buffer import Buffer, region_of
from npusim.api.capture import Graph
from npusim.api.door import Door
from npusim.graph.building import compile_graph
from npusim.graph.lifting import lift
from npusim.graph.policy import PolicyLike, as_policy
from npusim.graph.report import Report
from npusim.runtime.region import Region

Buffers: TypeAlias = Buffer | Iterable[Buffer]


def optimize(
    graph: Graph,
    policy: PolicyLike = None,
    *,
    outputs: Buffers | None = None,
    constants: Buffers = (),
) -> tuple[Graph, Report]:
    """A new graph that gives the same `outputs`, rewritten and verified, and a report.

    It writes no other buffer unless it must. With no `outputs`, every buffer is one, which leaves
    little to fuse. `constants` never change, so what depends on them alone is worked out now.
    """
    if not isinstance(graph, Graph):
        usage = "with stream.capture() as graph:"
        raise TypeError(f"expected a graph, as from `{usage}`, not {type(graph).__name__}")
    door, source = graph._door, graph._it
    host = door.enter()
    named = None if outputs is None else regions_of(door, outputs, "`outputs`")
    lifted = functools.partial(
        lift, source.nodes, named, regions_of(door, constants, "`constants`")
    )
    shown = functools.partial(Buffer, door)
    new, report = compile_graph(host, source, lifted, as_policy(policy), shown)
    return Graph(door, new), report


def regions_of(door: Door, buffers: object, what: str) -> list[Region]:
    if isinstance(buffers, Mapping):
        buffers = buffers.values()
    many = buffers if isinstance(buffers, Iterable) and not isinstance(buffers, str) else [buffers]
    return [region_of(door, each, f"each of {what}") for each in many]
