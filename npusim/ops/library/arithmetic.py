"""Arithmetic on two tensors, which broadcast (O4), or on a tensor and a number."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.ops.declaration import Layouts, Values, declare, expect
from npusim.ops.library.numeric import FLOATS, NUMBERS, common_type, is_float
from npusim.runtime.kernel import In, Out
from npusim.runtime.region import Array


def _binary(self: In, other: In, out: Out, /, **numbers: float) -> Layouts:
    try:
        shape = np.broadcast_shapes(self.shape, other.shape)
    except ValueError:
        shape = None
    expect(shape is not None, "other", f"of a shape that broadcasts with {self.shape}")
    if is_float(self) or is_float(other):
        expect(is_float(out), "out", f"one of {', '.join(FLOATS)}, to hold a float")
    for name, number in numbers.items():
        whole = isinstance(number, int) or number.is_integer()
        expect(whole or is_float(out), name, "a whole number, since the result is an integer")
    return {"out": (shape or (), None)}


def _operands(p: Values, *numbers_or_tensors: Any) -> list[Array]:
    """All in the type that the core works in. Integers wrap around."""
    other = p.other if isinstance(p.other, np.ndarray) else p.self
    if is_float(p.out):
        return [np.asarray(value).astype(np.float32, copy=False) for value in numbers_or_tensors]
    dtype = common_type(p.self, other)
    return [np.asarray(value).astype(dtype, copy=False) for value in numbers_or_tensors]


@declare(dtypes=NUMBERS)
def add(self: In, other: In, alpha: float = 1, *, out: Out) -> Layouts:
    """`self + alpha * other`"""
    return _binary(self, other, out, alpha=alpha)


@declare(dtypes=NUMBERS)
def adds(self: In, other: float, alpha: float = 1, *, out: Out) -> Layouts:
    """`self + alpha * other`, for a number `other`."""
    return _binary(self, self, out, other=other, alpha=alpha)


@declare(dtypes=NUMBERS)
def sub(self: In, other: In, alpha: float = 1, *, out: Out) -> Layouts:
    """`self - alpha * other`"""
    return _binary(self, other, out, alpha=alpha)


@declare(dtypes=NUMBERS)
def mul(self: In, other: In, *, out: Out) -> Layouts:
    """`self * other`"""
    return _binary(self, other, out)


@declare(dtypes=NUMBERS)
def muls(self: In, other: float, *, out: Out) -> Layouts:
    """`self * other`, for a number `other`."""
    return _binary(self, self, out, other=other)


@declare(dtypes=NUMBERS)
def div(self: In, other: In, *, out: Out) -> Layouts:
    """`self / other`, which is a float even for integers."""
    expect(is_float(out), "out", f"one of {', '.join(FLOATS)}, to hold a quotient")
    return _binary(self, other, out)


@add.algorithm()
@adds.algorithm()
def _add(p: Values) -> None:
    left, right, alpha = _operands(p, p.self, p.other, p.alpha)
    p.out[...] = left + alpha * right


@sub.algorithm()
def _sub(p: Values) -> None:
    left, right, alpha = _operands(p, p.self, p.other, p.alpha)
    p.out[...] = left - alpha * right


@mul.algorithm()
@muls.algorithm()
def _mul(p: Values) -> None:
    left, right = _operands(p, p.self, p.other)
    p.out[...] = left * right


@div.algorithm()
def _div(p: Values) -> None:
    left, right = _operands(p, p.self, p.other)
    p.out[...] = left / right
