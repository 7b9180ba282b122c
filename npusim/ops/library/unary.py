"""Functions of each item of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from npusim.ops.declaration import Declaration, Layouts, Values, declare
from npusim.ops.library.numeric import FLOATS, NUMBERS, expect_float, is_float, single
from npusim.runtime.kernel import In, Out
from npusim.runtime.region import Array


def _same(self: In) -> Layouts:
    return {"out": (self.shape, self.dtype)}


def _floating(self: In, out: Out) -> Layouts:
    expect_float("out", out, "to hold a fraction")
    return {"out": (self.shape, self.dtype if is_float(self) else None)}


@declare(dtypes=NUMBERS)
def relu(self: In, *, out: Out) -> Layouts:
    """`max(self, 0)`"""
    return _same(self)


@declare(dtypes=FLOATS)
def gelu(self: In, *, out: Out) -> Layouts:
    """`self * (1 + erf(self / sqrt(2))) / 2`, and not the approximation by tanh."""
    return _same(self)


@declare(dtypes=FLOATS)
def silu(self: In, *, out: Out) -> Layouts:
    """`self * sigmoid(self)`"""
    return _same(self)


@declare(dtypes=NUMBERS)
def sigmoid(self: In, *, out: Out) -> Layouts:
    """`1 / (1 + exp(-self))`"""
    return _floating(self, out)


@declare(dtypes=NUMBERS)
def tanh(self: In, *, out: Out) -> Layouts:
    """The hyperbolic tangent."""
    return _floating(self, out)


@declare(dtypes=NUMBERS)
def exp(self: In, *, out: Out) -> Layouts:
    """`e ** self`"""
    return _floating(self, out)


@declare("abs", dtypes=NUMBERS)
def absolute(self: In, *, out: Out) -> Layouts:
    """The magnitude. That of the lowest signed integer wraps around to itself."""
    return _same(self)


def logistic(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _gelu(x: Array) -> Array:
    # NumPy has no erf. The complement keeps its precision far below zero, where 1 + erf has none.
    scaled = x.astype(np.float64).ravel() * -math.sqrt(0.5)
    doubled = np.fromiter(map(math.erfc, scaled.data), np.float64, x.size).reshape(x.shape)
    return single(x * doubled / 2)


def _give_algorithm(operator: Declaration, flops: int, function: Callable[[Array], Array]) -> None:
    @operator.algorithm(flops=lambda p: flops * p.out.size)
    def compute(p: Values) -> None:
        p.out[...] = function(single(p.self) if is_float(p.out) else p.self)


_give_algorithm(relu, 1, lambda x: np.maximum(x, 0))
_give_algorithm(gelu, 16, _gelu)
_give_algorithm(silu, 11, lambda x: x * logistic(x))
_give_algorithm(sigmoid, 10, logistic)
_give_algorithm(tanh, 12, np.tanh)
_give_algorithm(exp, 8, np.exp)
_give_algorithm(absolute, 1, np.abs)
