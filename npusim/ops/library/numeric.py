"""What the operators' rules and algorithms share: their types, and arithmetic in a wider one."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.ops.declaration import expect
from npusim.runtime.region import Array

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)


def is_float(array: Array) -> bool:
    return array.dtype.name in FLOATS


def wide(array: Array) -> Array:
    """Cores work on 16-bit floats in 32 bits, and round once, when they store."""
    return array.astype(np.float32) if array.dtype.itemsize == 2 and is_float(array) else array


def common_type(one: Array, other: Array) -> np.dtype[Any]:
    """A float outranks any integer, and two different floats meet in float32."""
    floats = {array.dtype for array in (one, other) if is_float(array)}
    if not floats:
        return np.result_type(one.dtype, other.dtype)
    return floats.pop() if len(floats) == 1 else np.dtype(np.float32)


def axis_of(name: str, axis: int, array: Array) -> int:
    rank = max(1, array.ndim)
    expect(-rank <= axis < rank, name, f"from {-rank} to {rank - 1}")
    return axis % rank
