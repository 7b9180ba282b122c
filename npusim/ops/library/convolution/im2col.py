"""Convolution as one matrix product, with a column in the workspace for each output position."""

from __future__ import annotations

from npusim.ops.declaration import Layouts, Values
from npusim.ops.library.convolution.geometry import Geometry, filters_of, signal_of, store
from npusim.ops.library.numeric import single


def flops(p: Values) -> int:
    g = Geometry.of(p)
    return 2 * g.pairs * g.taps * g.positions


def scratch(p: Values) -> Layouts:
    g = Geometry.of(p)
    return {"columns": ((g.batch, g.groups, g.channels, g.taps, *g.output), p.input.dtype)}


def prepare(p: Values) -> None:
    g = Geometry.of(p)
    for tap, window in enumerate(g.windows(signal_of(p, g, g.reach))):
        p.columns[:, :, :, tap] = window


def compute(p: Values) -> None:
    g = Geometry.of(p)
    shared = g.channels * g.taps
    columns = single(p.columns).reshape(g.batch, g.groups, shared, g.positions)
    store(p, filters_of(p, g).reshape(g.groups, g.filters, shared) @ columns)
