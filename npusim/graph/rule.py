"""A rule: a pattern of operators, and what may take its place (X2)."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Literal, Protocol, TypeAlias

from npusim.graph import terms
from npusim.ops.declaration import Declaration
from npusim.ops.library.catalogue import BUILT_IN
from npusim.support.bad_input import BadInput, one_of, quoted, unknown

Table: TypeAlias = Literal["layout", "fusion", "precision"]
TABLES: tuple[Table, ...] = ("layout", "fusion", "precision")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Declared(Protocol):
    """An operator as a front end holds it."""

    _it: Declaration


class Rule:
    """`Rule("clip", "where(gt(x, top), top, x)", clip)` puts the operator `clip` for that pattern.

    The replacement is text like the pattern, or an operator, whose parameters are then the
    pattern's names. Text may name the built-in operators and `operators`. `when` gets the names as
    attributes, and says whether the rule applies; `let` defines more names from them.
    """

    def __init__(
        self,
        name: str,
        pattern: str,
        replacement: str | Declared,
        *,
        table: Table = "fusion",
        when: Callable[[SimpleNamespace], object] | None = None,
        let: Mapping[str, Callable[[SimpleNamespace], Any]] | None = None,
        operators: Sequence[Declared] = (),
    ) -> None:
        if not isinstance(name, str) or not name.strip() or _CONTROL.search(name):
            raise BadInput(f"a rule's name must be a line of text, not {quoted(name)}")
        self.name, self.pattern, self._when, self._let = name.strip(), pattern, when, let or {}
        part = "table"
        try:
            self.table = one_of("table", table, TABLES)
            part = "`when` or `let`"
            if not all(map(callable, [when or bool, *dict(self._let).values()])):
                raise BadInput("expected a function of the match")
            part = "operators"
            known = BUILT_IN | {each.name: each for each in map(_declaration, operators)}
            part = "pattern"
            self._pattern = _pattern(pattern, known)
            names = [*_names(self._pattern), *self._let]
            part = "replacement"
            if not isinstance(replacement, str):
                own = _declaration(replacement)
                known, replacement = known | {own.name: own}, _call_of(own, names)
            self.replacement = replacement
            self._replacement = terms.parse(replacement, known, is_pattern=False)
            _check_replacement(self._replacement, self._pattern, names)
        except BadInput as error:
            raise BadInput(f"the {part} of rule {quoted(name)}: {error}") from None

    def __repr__(self) -> str:
        return f"<{self.table} rule {self.name}: {self.pattern} -> {self.replacement}>"


def _declaration(operator: object) -> Declaration:
    declaration = getattr(operator, "_it", None)
    if not isinstance(declaration, Declaration):
        raise BadInput(f"expected an operator, as `@ops.operator` makes, not {quoted(operator)}")
    if not declaration.algorithms:
        raise BadInput(f"`{declaration.name}` needs a `@{declaration.name}.algorithm()` first")
    return declaration


def _pattern(text: str, known: Mapping[str, Declaration]) -> terms.Operation:
    pattern = innermost = terms.parse(text, known, is_pattern=True)
    while isinstance(innermost, terms.Operation) and innermost.is_optional and innermost.first:
        innermost = innermost.first
    if not (isinstance(pattern, terms.Operation) and isinstance(innermost, terms.Operation)):
        raise BadInput("it must be a call of an operator")
    return pattern


def _names(term: terms.Term) -> list[str]:
    return [
        each.name
        for each in terms.within(term)
        if isinstance(each, terms.Variable)
        or (isinstance(each, terms.Operation) and each.name in terms.FAMILIES)
    ]


def _call_of(declaration: Declaration, names: Sequence[str]) -> str:
    given = [
        f"{each.name}={each.name}"
        for each in terms.parameters_of(declaration)
        if each.name in names or terms.default_of(declaration, each.name) is inspect.Parameter.empty
    ]
    return f"{declaration.name}({', '.join(given)})"


def _check_replacement(replacement: terms.Term, pattern: terms.Term, names: Sequence[str]) -> None:
    if isinstance(replacement, terms.Literal):
        raise BadInput("it must be a call of an operator, or a tensor's name")
    for name in _names(replacement):
        if name not in names:
            raise BadInput(
                f"the pattern doesn't bind the {unknown('name', name, dict.fromkeys(names))}"
            )
    matched = [each.name for each in terms.within(pattern) if isinstance(each, terms.Operation)]
    for each in terms.within(replacement):
        if isinstance(each, terms.Operation) and each.name not in matched:
            for declaration, given in each.arguments.items():
                for parameter in terms.parameters_of(declaration):
                    default = terms.default_of(declaration, parameter.name)
                    if parameter.name not in given and default is inspect.Parameter.empty:
                        raise BadInput(f"`{parameter.name}` of `{each.name}` is missing")
