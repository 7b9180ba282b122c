"""The same values in another type or another order."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.ops.declaration import Layouts, Values, declare, expect
from npusim.ops.library.numeric import INTEGERS, NUMBERS, axis_of, is_float, single
from npusim.runtime.kernel import In, Out
from npusim.runtime.region import Array

_TYPES = (*NUMBERS, "float64", "bool")


@declare(dtypes=_TYPES)
def cast(self: In, dtype: np.dtype[Any], *, out: Out) -> Layouts:
    """To an integer type, floats are truncated and saturate, and integers wrap around."""
    expect(dtype.name in _TYPES, "dtype", f"one of {', '.join(_TYPES)}")
    return {"out": (self.shape, dtype)}


@declare(dtypes=_TYPES)
def permute(self: In, dims: tuple[int, ...], *, out: Out) -> Layouts:
    """A copy whose axis `i` is axis `dims[i]` of `self`."""
    axes = [axis_of("dims", axis, self) for axis in dims]
    expect(sorted(axes) == list(range(self.ndim)), "dims", f"an order of all {self.ndim} axes")
    return {"out": ([self.shape[axis] for axis in axes], self.dtype)}


def _saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """NumPy leaves NaN and what is out of range to the processor, and runs must not differ."""
    limits, values = np.iinfo(dtype), values.astype(np.float64)
    too_high = values >= float(limits.max)
    inside = np.where(too_high | np.isnan(values), 0, np.maximum(values, float(limits.min)))
    return np.where(too_high, dtype.type(limits.max), inside.astype(dtype))


@cast.algorithm()
def _cast(p: Values) -> None:
    values = single(p.self) if is_float(p.self) else p.self
    saturates = values.dtype.kind == "f" and p.dtype.name in INTEGERS
    p.out[...] = _saturated(values, p.dtype) if saturates else values.astype(p.dtype)


@permute.algorithm(flops=lambda p: 0)
def _permute(p: Values) -> None:
    p.out[...] = p.self.transpose(p.dims)
