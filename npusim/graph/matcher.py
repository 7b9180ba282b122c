"""The one matcher: it walks a pattern from its last operator back to its inputs.

For near misses (X4) it walks the same way, but lets one thing be wrong, and remembers which.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from npusim.graph import obstacles
from npusim.graph.dataflow import Dataflow, Node
from npusim.graph.obstacles import Flaw
from npusim.graph.terms import FAMILIES, Helper, Literal, Operation, Term, Variable, within
from npusim.graph.values import View
from npusim.ops.declaration import Declaration

_COMMUTATIVE = ("add", "mul")


@attrs.frozen
class Match:
    names: Mapping[str, Any] = attrs.field(factory=dict)
    found: tuple[tuple[str, Node], ...] = ()
    """The operators, last first, each with the pattern's word for it."""
    flaw: Flaw | None = None
    behind: tuple[Node, ...] = ()
    """Those whose results it sees through a reshape. They stay, unless they are in `found` too."""

    @property
    def nodes(self) -> list[Node]:
        return [node for _, node in self.found]


def last_operators(pattern: Operation) -> list[Declaration]:
    """Those at which a match can end."""
    inner = pattern.first if pattern.is_optional else None
    return [*pattern.arguments, *(last_operators(inner) if isinstance(inner, Operation) else ())]


@attrs.frozen
class Matcher:
    graph: Dataflow
    root: Node
    is_lenient: bool = False

    def matches(self, pattern: Operation, match: Match = Match()) -> Iterator[Match]:
        """The fullest first."""
        root, inner = self.root, pattern.first
        if root.declaration in pattern.arguments:
            is_whole = pattern.name in FAMILIES and inner is None
            flaw = None if is_whole else obstacles.further_output(self.graph, root)
            if (start := self._despite(flaw, match)) is not None:
                yield from self._operation(pattern, root, start)
        elif (
            self.is_lenient
            and pattern.name == "activation"
            and isinstance(inner, Operation)
            and (view := obstacles.begins_activation(self.graph, root)) is not None
        ):
            flawed = attrs.evolve(match, flaw=obstacles.by_hand(root, pattern.name))
            yield from self._produced(inner, view, root, flawed, is_forgiven=True)
        if pattern.is_optional and isinstance(inner, Operation):
            yield from self.matches(inner, _without(pattern, match))

    def _despite(self, flaw: Flaw | None, match: Match) -> Match | None:
        if flaw is None:
            return match
        return attrs.evolve(match, flaw=flaw) if self.is_lenient and not match.flaw else None

    def _operation(self, term: Operation, node: Node, match: Match) -> Iterator[Match]:
        names = {**match.names, term.name: node.name} if term.name in FAMILIES else match.names
        match = Match(names, (*match.found, (term.name, node)), match.flaw, match.behind)
        arguments = list(term.arguments[node.declaration].items())
        yield from self._arguments(arguments, node, match)
        if node.name in _COMMUTATIVE and len(arguments) > 1:
            (one, first), (other, second), *rest = arguments
            is_plain = node.settings.get("alpha", 1) == 1 or rest == [("alpha", Literal(1))]
            if is_plain and (one, other) == ("self", "other"):
                yield from self._arguments([(other, first), (one, second), *rest], node, match)

    def _arguments(
        self, arguments: Sequence[tuple[str, Term]], node: Node, match: Match
    ) -> Iterator[Match]:
        if not arguments:
            yield match
            return
        name, term = arguments[0]
        actual = node.inputs[name] if name in node.inputs else node.settings[name]
        for each in self._argument(term, name, actual, node, match):
            yield from self._arguments(arguments[1:], node, each)

    def _argument(
        self, term: Term, name: str, actual: Any, node: Node, match: Match
    ) -> Iterator[Match]:
        if isinstance(term, Variable) and term.name not in match.names:
            yield Match({**match.names, term.name: actual}, match.found, match.flaw, match.behind)
        elif isinstance(term, Variable | Literal):
            wanted = term.value if isinstance(term, Literal) else match.names[term.name]
            is_same = (wanted is None) == (actual is None) and wanted == actual
            flaw = None if is_same else obstacles.other_argument(node, name, actual, wanted)
            if (result := self._despite(flaw, match)) is not None:
                yield result
        elif isinstance(actual, View):
            yield from self._produced(term, actual, node, match)
            if self.is_lenient and not match.flaw and isinstance(term, Operation):
                yield from self._detours(term, actual, match)

    def _produced(
        self, term: Term, view: View, reader: Node, match: Match, is_forgiven: bool = False
    ) -> Iterator[Match]:
        producer = self.graph.producers.get(view.value)
        if isinstance(term, Helper):
            made = producer and producer.result
            if producer and made and made != view and made.reshaped(view.shape) == view:
                match = attrs.evolve(match, behind=(*match.behind, producer))
                for each in self._argument(term.arguments[1], "shape", view.shape, reader, match):
                    yield from self._argument(term.arguments[0], "self", made, reader, each)
            return
        if not isinstance(term, Operation):
            yield from self._argument(term, "self", view, reader, match)
            return
        if producer is not None and producer.declaration in term.arguments:
            flaw = None if is_forgiven else obstacles.in_edge(self.graph, view, reader, self.root)
            if (result := self._despite(flaw, match)) is not None:
                yield from self._operation(term, producer, result)
        if term.is_optional and term.first is not None:
            yield from self._produced(term.first, view, reader, _without(term, match), is_forgiven)

    def _detours(self, term: Operation, view: View, match: Match) -> Iterator[Match]:
        """Past operators that are extra, or that do by hand what the pattern has one for."""
        for extra, before in obstacles.extras(self.graph, view):
            flaw = Flaw(extra, "it is an extra operator in the chain")
            for each in self._produced(term, before, extra, attrs.evolve(match, flaw=flaw)):
                if len(each.found) > len(match.found):
                    yield each
        needed: Term | None = term
        while isinstance(needed, Operation) and needed.is_optional:
            needed = needed.first
        if isinstance(needed, Operation) and isinstance(needed.first, Operation):
            for first, before in obstacles.stand_ins(self.graph, view, needed.name):
                flawed = attrs.evolve(match, flaw=obstacles.by_hand(first, needed.name))
                yield from self._produced(needed.first, before, first, flawed, is_forgiven=True)


def _without(term: Operation, match: Match) -> Match:
    """An optional operator is absent, so the names of its other arguments stand for nothing."""
    _, *others = next(iter(term.arguments.values())).values()
    absent = [each.name for other in others for each in within(other) if isinstance(each, Variable)]
    names = dict.fromkeys([*absent, *[term.name] * (term.name in FAMILIES)])
    return Match({**names, **match.names}, match.found, match.flaw, match.behind)
