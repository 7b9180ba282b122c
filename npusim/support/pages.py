"""Large zeroed arrays that cost nothing until they are used."""

import mmap
import sys

import numpy as np
from numpy.typing import NDArray

_MAP_NORESERVE = 0x4000


def untouched_pages(size: int) -> NDArray[np.uint8]:
    if sys.platform == "linux" and size >= 1 << 28:
        # Without this flag Linux refuses more than the machine has, even if it is never used.
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
        return np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)
    return np.zeros(size, np.uint8)
