"""Commands that can be pasted into a shell, whatever their words hold."""

import os
import shlex
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    """In `$'...'`, since control characters must not reach the terminal as they are."""
    plain = set(range(0x20, 0x7F)) - set(b"'\\!")
    return "$'" + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(word)) + "'"
