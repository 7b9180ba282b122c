"""Reads and compiles a user's Python file, so that findings can quote it as it ran."""

from __future__ import annotations

import linecache
import types

from npusim.support.bad_input import BadInput
from npusim.support.reading import decode, read_bytes

MAX_SOURCE_BYTES = 16 << 20


def read_source(path: str) -> str:
    return decode(read_bytes(path, MAX_SOURCE_BYTES))


def compile_source(path: str, source: str) -> types.CodeType:
    if "\0" in source:
        raise BadInput(
            f"{path}: not a Python file or an executable; a scenario has `async def main(rt)`"
        )
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        text = f"\n    {error.text.strip()[:200]}" if error.text else ""
        raise BadInput(f"{path}:{error.lineno}: syntax error: {error.msg}{text}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"{path}: Python can't compile it: {error or 'too deeply nested'}") from None
    # Findings quote what ran, even if the file is edited or the folder changes.
    linecache.cache[path] = (len(source), None, [f"{n}\n" for n in source.split("\n")], path)
    return code
