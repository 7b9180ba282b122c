"""Direct convolution: one tap of the kernel after another, with no workspace."""

from __future__ import annotations

import math

import numpy as np

from npusim.ops.declaration import Values
from npusim.ops.library.convolution.geometry import Geometry, filters_of, signal_of, store


def flops(p: Values) -> int:
    """A core skips the zeros that stand between the items of a transposed input."""
    g = Geometry.of(p)
    return 2 * g.pairs * g.taps * int(math.prod(p.input.shape[2:]) if p.transposed else g.positions)


def compute(p: Values) -> None:
    g = Geometry.of(p)
    filters = filters_of(p, g).reshape(g.groups, g.filters, g.channels, g.taps)
    by_tap = np.ascontiguousarray(np.moveaxis(filters, -1, 0))
    sums = np.zeros((g.batch, g.groups, g.filters, g.positions), np.float32)
    for weights, window in zip(by_tap, g.windows(signal_of(p, g, g.reach)), strict=True):
        sums += weights @ window.reshape(g.batch, g.groups, g.channels, g.positions)
    store(p, sums)
