"""Explains return codes. The texts are in explanations.toml."""

from __future__ import annotations

import functools
import tomllib
from importlib import resources

import attrs
from rich.text import Text

from npusim.trace.codes import Code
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


def show_explanation(terminal: Terminal, code: Code) -> None:
    terminal.show(styled((str(code), "bold")), Text())
    if (explanation := explanations().get(code)) is None:
        note = "npusim knows only its name, and returns it only if a `call_error` fault says so."
        terminal.show(*terminal.hanging(Text(), styled(note)))
        return
    sections = {
        "meaning": (explanation.meaning,),
        "causes": explanation.causes,
        "sticky": (explanation.sticky,),
        "recovery": explanation.recovery,
    }
    for title, texts in sections.items():
        if texts:
            bullet = "- " if len(texts) > 1 else ""
            paragraphs = [styled(bullet, text) for text in texts]
            head = styled((f"{title:<10}", "bold cyan"))
            terminal.show(*terminal.hanging(head, *paragraphs, overhang=len(bullet)))
