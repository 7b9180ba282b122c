"""Keeps Python's cycle collector from going over the same living objects again and again."""

import contextlib
import gc
from collections.abc import Iterator

_NEW_OBJECTS = 100_000


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """For work that makes many objects and few cycles. It saves up to a third of the time."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _NEW_OBJECTS), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
