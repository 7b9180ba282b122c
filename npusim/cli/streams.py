"""Standard streams on which a closed pipe or a full disk doesn't become the program's exception."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from npusim.support.atomic import ForgivingFile
from npusim.support.bad_input import BadInput


@contextlib.contextmanager
def forgiving_streams() -> Iterator[Callable[[], None]]:
    """Gives a function that raises if some of the standard output was lost."""
    with _forgiving("stdout") as stdout, _forgiving("stderr"):

        def check_stdout() -> None:
            _flush("stdout")
            if stdout is not None and stdout.failure is not None:
                raise BadInput(f"can't write the standard output: {stdout.failure.strerror}")

        yield check_stdout


@contextlib.contextmanager
def _forgiving(name: str) -> Iterator[ForgivingFile | None]:
    original = getattr(sys, name)
    if original is None:  # the shell closed it
        raw = ForgivingFile(os.devnull, "w")
        stream = io.TextIOWrapper(raw, "utf-8", "replace")
    elif original is getattr(sys, f"__{name}__") and isinstance(_raw(original), io.FileIO):
        original.flush()
        raw = ForgivingFile(original.fileno(), "w", closefd=False)
        buffer: Any = raw if original.write_through else io.BufferedWriter(raw)
        stream = io.TextIOWrapper(
            buffer,
            original.encoding,
            original.errors,
            line_buffering=original.line_buffering,
            write_through=original.write_through,
        )
    else:  # a caller's own stream, or a Windows console
        raw, stream = None, original
    setattr(sys, name, stream)
    try:
        yield raw
    finally:
        _flush(name)
        setattr(sys, name, stream)
        _flush(name)
        setattr(sys, name, original)


def _raw(stream: io.TextIOWrapper) -> object:
    return getattr(stream.buffer, "raw", stream.buffer)


def _flush(name: str) -> None:
    # The program may have closed or replaced it.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        getattr(sys, name).flush()
