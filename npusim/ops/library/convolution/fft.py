"""Convolution as a product of spectra, whose cost hardly depends on the kernel's size.

Every filter's spectrum is as large as an input channel's, which is what fills the workspace.
"""

from __future__ import annotations

import math

import numpy as np

from npusim.ops.declaration import Layouts, Values
from npusim.ops.library.convolution.geometry import Geometry, filters_of, part_of, signal_of, store


def _lengths(g: Geometry) -> tuple[int, ...]:
    """Powers of two, long enough that no output wraps around."""
    return tuple(1 << (length - 1).bit_length() for length in g.reach)


def _bins(g: Geometry) -> tuple[int, ...]:
    """A real signal's spectrum is symmetric, so half of it is kept."""
    *others, last = _lengths(g)
    return *others, last // 2 + 1


def _axes(g: Geometry) -> range:
    return range(3, 3 + len(g.kernel))


def flops(p: Values) -> float:
    g = Geometry.of(p)
    points = math.prod(_lengths(g))
    transforms = g.groups * (g.batch * (g.channels + g.filters) + g.filters * g.channels)
    return 2.5 * points * math.log2(points) * transforms + 8 * g.pairs * math.prod(_bins(g))


def scratch(p: Values) -> Layouts:
    g = Geometry.of(p)
    return {
        "spectra": ((g.batch, g.groups, g.channels, *_bins(g)), np.complex64),
        "filter_spectra": ((g.groups, g.filters, g.channels, *_bins(g)), np.complex64),
        "products": ((g.batch, g.groups, g.filters, *_bins(g)), np.complex64),
    }


def prepare(p: Values) -> None:
    g = Geometry.of(p)
    dilated = np.zeros((g.groups, g.filters, g.channels, *g.span), np.float32)
    part_of(dilated, (slice(None, None, gap) for gap in g.dilation))[...] = filters_of(p, g)
    p.spectra[...] = np.fft.rfftn(signal_of(p, g, g.reach), _lengths(g), _axes(g))
    # The conjugate makes it a correlation.
    p.filter_spectra[...] = np.fft.rfftn(dilated, _lengths(g), _axes(g)).conj()


def compute(p: Values) -> None:
    g = Geometry.of(p)
    p.products[...] = np.einsum("ngc...,gfc...->ngf...", p.spectra, p.filter_spectra)
    sums = np.fft.irfftn(p.products, _lengths(g), _axes(g))
    wanted = (slice(0, n * s, s) for n, s in zip(g.output, g.stride, strict=True))
    store(p, part_of(sums, wanted))
