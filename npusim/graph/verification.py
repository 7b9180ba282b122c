"""The original against the rewritten graph on several shapes, and bisection if they differ (X5)."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Iterator, Sequence

import attrs

from npusim.graph.comparison import Verdict
from npusim.graph.dataflow import Dataflow, Node
from npusim.graph.evaluation import Samples
from npusim.graph.lockstep import Divergence, side_by_side
from npusim.graph.pieces import pieces_of
from npusim.graph.policy import Policy
from npusim.graph.report import Check
from npusim.graph.resizing import resizings
from npusim.graph.rewriting import Rewrite, Rewriter
from npusim.graph.rule import Rule, Table
from npusim.graph.values import NEVER
from npusim.ops.selection import Selector

_CAPTURED = "the captured shapes"


@attrs.define(eq=False)
class Failure(Exception):
    rule: Rule
    position: int
    """Where the rule was applied."""
    node: Node
    """The first operator to diverge."""
    reason: str
    overflows: bool = False


class Verifier:
    def __init__(self, original: Dataflow, policy: Policy, selector: Selector) -> None:
        self.checks: list[Check] = []
        self._tried: dict[Rewrite, set[object]] = {}
        """The different shapes at which each rewrite's own operators have passed."""
        self._original, self._policy, self._selector = original, policy, selector
        self._variants: dict[int, tuple[Dataflow, dict[int, int]]] = {}

    def verify(self, done: Rewriter, tables: Sequence[Table]) -> dict[Rewrite, int]:
        """Raises `Failure`. Gives the rewrites that fit too few shapes, with how many they fit.

        At another shape, the same rules are applied at the same places.
        """
        self.checks, self._tried = [], {each: {_shapes(each)} for each in done.journal}
        if done.misshapen:
            rule, node, why = done.misshapen[0]
            raise Failure(rule, node.position, node, f"on {_CAPTURED}, {why}")
        if not done.journal:
            return {}
        self._passed(_CAPTURED, [self._compare(self._original, done, 0, _CAPTURED)])
        for variant in range(1, self._policy.shapes):
            self._as_a_whole(done.journal, tables, variant)
            short = [each for each, tried in self._tried.items() if len(tried) <= variant]
            if verdicts := [v for each in short if (v := self._alone(each, variant))]:
                self._passed(f"other lengths, {len(verdicts):,} rewritten alone", verdicts)
        counts = {each: len(tried) for each, tried in self._tried.items()}
        return {each: count for each, count in counts.items() if count < self._policy.shapes}

    def _passed(self, shapes: str, verdicts: Sequence[Verdict]) -> None:
        error, least = max(v.error for v in verdicts), min(v.correlation for v in verdicts)
        self.checks.append(Check(shapes, error, least))

    def _as_a_whole(
        self, journal: Sequence[Rewrite], tables: Sequence[Table], variant: int
    ) -> None:
        if variant not in self._variants:
            found = resizings(self._original, variant, self._selector)
            self._variants[variant] = next(found, (self._original, {}))
        graph, lengths = self._variants[variant]
        shapes = _described(lengths)
        again = self._rehearse(graph, journal, tables, shapes)
        self._passed(shapes, [self._compare(graph, again, variant, shapes)])
        repeated = dict(_numbered(again.journal))
        for key, rewrite in _numbered(journal):
            if key in repeated:
                self._tried[rewrite].add(_shapes(repeated[key]))

    def _alone(self, rewrite: Rewrite, variant: int) -> Verdict | None:
        """One rigid operator pins a length for the whole graph, but not for a rewrite alone."""
        for piece in pieces_of(rewrite, self._selector):
            for each in (variant, variant + self._policy.shapes):
                for graph, lengths in resizings(piece, each, self._selector):
                    shapes = _described(lengths)
                    again = self._rehearse(graph, [rewrite], [rewrite.rule.table], shapes)
                    if again.journal and _shapes(again.journal[-1]) not in self._tried[rewrite]:
                        self._tried[rewrite].add(_shapes(again.journal[-1]))
                        return self._compare(graph, again, variant, shapes)
        return None

    def _rehearse(
        self, graph: Dataflow, journal: Sequence[Rewrite], tables: Sequence[Table], shapes: str
    ) -> Rewriter:
        sites = {rewrite.site for rewrite in journal}
        again = Rewriter(
            graph,
            self._policy,
            self._selector,
            tables,
            lambda rule, node: (rule, node.position) in sites,
            is_rehearsal=True,
        )
        for rule, node, why in again.misshapen:
            raise Failure(rule, node.position, node, f"on {shapes}, {why}")
        return again

    def _compare(self, graph: Dataflow, done: Rewriter, variant: int, shapes: str) -> Verdict:
        samples, tolerance = Samples(variant, shuffles=variant > 0), self._policy.tolerance
        result = side_by_side(graph, done.graph, samples, tolerance)
        if isinstance(result, Verdict):
            return result
        # Rounding errors add up along the graph, so there any divergence counts, however late.
        is_rounding = done.journal[-1].rule.table == "precision"
        until, found = NEVER if is_rounding else result.node.position, {len(done.journal): result}

        def diverges(count: int) -> bool:
            partly = Dataflow(graph)
            for rewrite in done.journal[:count]:
                partly.change(rewrite.changes)
            outcome = side_by_side(graph, partly, samples, tolerance, until)
            if isinstance(outcome, Divergence):
                found[count] = outcome
            return isinstance(outcome, Divergence)

        count = bisect.bisect_left(range(len(done.journal)), True, lo=1, key=diverges)
        (rule, position), node, verdict = (
            done.journal[count - 1].site,
            found[count].node,
            found[count].verdict,
        )
        reason = f"it is the first to diverge: on {shapes}, {verdict.problem}"
        raise Failure(rule, position, node, reason, verdict.overflows)


def _shapes(rewrite: Rewrite) -> object:
    return tuple(view.shape for node in rewrite.nodes for view in node.inputs.values())


def _numbered(journal: Sequence[Rewrite]) -> Iterator[tuple[object, Rewrite]]:
    """A layout rule may apply several times at one place."""
    counts: collections.Counter[object] = collections.Counter()
    for rewrite in journal:
        counts[rewrite.site] += 1
        yield (rewrite.site, counts[rewrite.site]), rewrite


def _described(lengths: dict[int, int]) -> str:
    changes = [f"{old}->{new}" for old, new in lengths.items()]
    if not changes:
        return f"{_CAPTURED} with other data"
    return "the lengths " + ", ".join(changes[:6] + ["..."] * (len(changes) > 6))
