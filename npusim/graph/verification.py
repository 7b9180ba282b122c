"""The original against the rewritten graph on several shapes, and bisection if they differ (X5)."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Sequence

import attrs

from npusim.graph.comparison import Verdict
from npusim.graph.dataflow import Dataflow, Node
from npusim.graph.evaluation import Samples
from npusim.graph.lockstep import Divergence, side_by_side
from npusim.graph.policy import Policy
from npusim.graph.report import Check
from npusim.graph.resizing import resized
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
        self.shapes_tried: collections.Counter[tuple[Rule, int]] = collections.Counter()
        self._original, self._policy, self._selector = original, policy, selector
        self._variants: dict[int, tuple[Dataflow, dict[int, int]]] = {}

    def verify(self, done: Rewriter, tables: Sequence[Table]) -> None:
        """Raises `Failure`. At another shape, the same rules are applied at the same places."""
        self.checks, self.shapes_tried = [], collections.Counter()
        if done.misshapen:
            rule, node, why = done.misshapen[0]
            raise Failure(rule, node.position, node, f"on {_CAPTURED}, {why}")
        if not done.journal:
            return
        self._passed(_CAPTURED, self._compare(self._original, done, 0, _CAPTURED), done.journal)
        for variant in range(1, self._policy.shapes):
            if variant not in self._variants:
                self._variants[variant] = resized(self._original, variant, self._selector)
            graph, lengths = self._variants[variant]
            again = self._rehearse(graph, done.journal, tables, _described(lengths))
            verdict = self._compare(graph, again, variant, _described(lengths))
            self._passed(_described(lengths), verdict, again.journal if lengths else ())
            short = [each for each in done.journal if self.shapes_tried[each.site] <= variant]
            self._one_by_one(short, variant)

    def _passed(self, shapes: str, verdict: Verdict, rewrites: Sequence[Rewrite]) -> None:
        self.checks.append(Check(shapes, verdict.error, verdict.correlation))
        self.shapes_tried.update(list(dict.fromkeys(rewrite.site for rewrite in rewrites)))

    def _one_by_one(self, rewrites: Sequence[Rewrite], variant: int) -> None:
        """One rigid operator pins a length for the whole graph, but not for a rewrite alone."""
        verdicts, passed = [], []
        for rewrite in rewrites:
            first_first = rewrite.nodes[::-1]
            piece = Dataflow(sorted(first_first, key=lambda node: node.position))
            graph, lengths = resized(piece, variant, self._selector)
            again = self._rehearse(graph, [rewrite], [rewrite.rule.table], _described(lengths))
            if lengths and again.journal:
                verdicts.append(self._compare(graph, again, variant, _described(lengths)))
                passed.append(rewrite)
        if passed:
            error, least = max(v.error for v in verdicts), min(v.correlation for v in verdicts)
            self._passed(
                f"other lengths, {len(passed):,} rewritten alone", Verdict(error, least), passed
            )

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


def _described(lengths: dict[int, int]) -> str:
    changes = [f"{old}->{new}" for old, new in lengths.items()]
    if not changes:
        return f"{_CAPTURED} with other data"
    return "the lengths " + ", ".join(changes[:6] + ["..."] * (len(changes) > 6))
