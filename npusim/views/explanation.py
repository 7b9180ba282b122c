"""Explains a return code, from explanations.toml, or else a name of the glossary."""

from __future__ import annotations

import difflib
import functools
import re
import tomllib
from importlib import resources

import attrs
from rich.text import Text

from npusim.support.bad_input import BadInput, fold, quoted
from npusim.trace.codes import Code, parse_code
from npusim.views import glossary
from npusim.views.terminal import Terminal, styled


@attrs.frozen
class Explanation:
    meaning: str
    causes: tuple[str, ...]
    sticky: str
    recovery: tuple[str, ...]


@functools.cache
def explanations() -> dict[Code, Explanation]:
    source = resources.files("npusim.views").joinpath("explanations.toml")
    document = tomllib.loads(source.read_text(encoding="utf-8"))

    def spelled(text: str) -> str:
        return str(document["shared"][text[1:]]) if text.startswith("@") else text

    return {
        Code[name]: Explanation(
            entry["meaning"],
            tuple(map(spelled, entry["causes"])),
            spelled(entry["sticky"]),
            tuple(map(spelled, entry["recovery"])),
        )
        for name, entry in document["code"].items()
    }


def show_explanation(terminal: Terminal, word: str) -> None:
    """All that goes by that name: `invalid_handle` is both a finding and a code."""
    entries = list(glossary.entries(terminal, word))
    try:
        entries.append(_code_lines(terminal, parse_code(word)))
    except BadInput as error:
        if not entries:
            raise _unknown(word, error) from None
    for number, lines in enumerate(entries):
        terminal.show(*[Text()] * bool(number), *lines)


def _unknown(word: str, as_a_code: BadInput) -> BadInput:
    if re.fullmatch(r"[A-Z]\d\d?", word):  # findings cite these
        return BadInput(f"{word} looks like a rule of the runtime: docs/fidelity.md lists them")
    names = {fold(name): name for name in glossary.names()}
    # Only a close one, since a misspelt code is better served by the nearest code.
    if close := difflib.get_close_matches(fold(word)[:100], names, n=1, cutoff=0.75):
        return BadInput(f"unknown name {quoted(word)}; did you mean {names[close[0]]!r}?")
    others = "findings, verdicts and the names in `npusim list` are explained too"
    return BadInput(f"{as_a_code}\n    {others}")


def _code_lines(terminal: Terminal, code: Code) -> list[Text]:
    lines = [styled((str(code), "bold")), Text()]
    if (explanation := explanations().get(code)) is None:
        note = "npusim knows only its name, and returns it only if a `call_error` fault says so."
        return lines + terminal.hanging(Text(), styled(note))
    sections = {
        "meaning": (explanation.meaning,),
        "causes": explanation.causes,
        "sticky": (explanation.sticky,),
        "recovery": explanation.recovery,
    }
    for title, texts in sections.items():
        lines += terminal.section(title, texts)
    return lines
