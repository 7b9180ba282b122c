"""Wrong rules are caught in each layer, named by bisection, and not applied (X5)."""

import numpy as np
import pytest

import npusim
from npusim import graph, ops
from tests.graph.programs import Bench, attention, both, linear


def wrong(mistake):
    """A rule for `exp(tanh(x))`, whose operator makes this mistake with the right answer."""

    @ops.operator
    def fused(x: npusim.In, *, out: npusim.Out):
        return {"out": (x.shape, x.dtype)}

    @fused.algorithm()
    def compute(p):
        p.out[...] = mistake(np.exp(np.tanh(p.x)))

    return graph.Rule("mine", "exp(tanh(x))", fused)


def sandwich(b):
    return b.relu(linear(b, b.exp(b.tanh(b.muls(b.relu(linear(b)), 0.5)))))


def swap_two(y):
    y[[0, 1], 0] = y[[1, 0], 0]
    y[[2, 3], 1] = y[[3, 2], 1]
    return y


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (graph.Rule("mine", "exp(tanh(x))", "permute(x, (1, 0))"), "shape (16, 8) in place of"),
        (wrong(lambda y: y + 0.01), "its mean is"),
        (wrong(lambda y: 1.1 * (y - y.mean()) + y.mean()), "its variance is"),
        (wrong(swap_two), "its largest error is"),
        (wrong(lambda y: y * np.nan), "infinite or NaN"),
        (wrong(lambda y: y[99]), "raises IndexError"),
        (wrong(lambda y: y * len(y) / 8), "on the lengths 8->5"),
        (wrong(lambda y: y * (1.1 if y.shape[1] > 16 else 1)), "on the lengths 8->10, 16->18"),
    ],
)
def test_X5_a_wrong_rule_is_named_and_the_others_still_apply(rule, words):
    result = both(sandwich, graph.Policy(rules=[rule], force=True)).assert_same()
    [note] = result.report.rejected
    assert (note.rule, note.operator) == ("mine", "exp") and words in note.reason
    assert result.kernels == ["linear", "muls", "tanh", "exp", "linear"]


def test_X5_correlation_finds_a_wrong_channel_that_is_too_small_for_the_other_layers():
    @ops.operator
    def fused(x: npusim.In, gain: npusim.In, *, out: npusim.Out):
        return {"out": (x.shape, x.dtype)}

    @fused.algorithm()
    def compute(p):
        p.out[...] = np.tanh(p.x) * p.gain
        p.out[:, 3] *= -1

    def program(b):
        return b.mul(b.tanh(b.input(32, 8)), b.input(8, values=[1, 1, 1, 3e-5, 1, 1, 1, 1]))

    rule = graph.Rule("mine", "mul(tanh(x), gain)", fused)
    [note] = both(program, graph.Policy(rules=[rule])).assert_same(0).report.rejected
    assert "channel 3 has a correlation of only -1.000" in note.reason


def test_X5_of_two_wrong_rules_the_first_to_diverge_is_named_first():
    late = graph.Rule("late", "sigmoid(abs(x))", "sigmoid(x)")
    policy = graph.Policy(rules=[late, wrong(lambda y: -y)])
    result = both(lambda b: b.sigmoid(b.abs(linear(b, sandwich(b)))), policy).assert_same()
    assert [(n.rule, n.operator) for n in result.report.rejected] == [
        ("mine", "exp"),
        ("late", "sigmoid"),
    ]


def test_X5_the_tolerance_of_float16_does_not_cover_a_slightly_wrong_fusion():
    policy = graph.Policy(rules=[wrong(lambda y: y * 1.002)], precision="float16", force=True)
    assert [note.rule for note in both(sandwich, policy).report.rejected] == ["mine"]


def test_X5_data_on_which_a_wrong_rule_is_right_does_not_pass_it():
    policy = graph.Policy(rules=[graph.Rule("mine", "exp(abs(x))", "exp(x)")])
    result = both(lambda b: b.exp(b.abs(b.input(8, 8, values=0))), policy)
    assert [note.rule for note in result.report.rejected] == ["mine"]


@pytest.mark.parametrize("shapes", [3, 5])
def test_X5_the_report_lists_the_different_shapes(shapes):
    checks = both(attention, graph.Policy(shapes=shapes)).report.checks
    assert len({check.shapes for check in checks}) == shapes
    assert checks[0].shapes == "the captured shapes" and "12->7" in checks[1].shapes


def test_X5_where_a_slice_pins_the_lengths_each_rewrite_is_resized_alone():
    def program(b):
        return b.exp(b.tanh(b.muls(b.input(9, 9), 2)))[1:, 2:]

    policy = graph.Policy(rules=[wrong(lambda y: y * len(y) / 9)])
    [note] = both(lambda b: b.relu(program(b)), policy).assert_same(0).report.rejected
    assert "9->5" in note.reason


def test_X5_an_axis_that_a_reshape_splits_is_multiplied():
    def program(b):
        return b.softmax(b.exp(b.tanh(b.reshape(b.input(12, 12), (3, 4, 2, 6)))))

    checks = both(program).assert_same().report.checks
    assert [check.shapes for check in checks[1:]] == ["the lengths 12->24", "the lengths 12->36"]


def test_X5_a_rewrite_that_fits_no_other_shape_is_not_applied():
    rule = graph.Rule("mine", "abs(abs(x))", "abs(x)", when=lambda m: m.x.shape == (4,))
    policy = graph.Policy(rules=[rule], force=True)
    result = both(lambda b: linear(b, b.abs(b.abs(b.input(4))), 4), policy).assert_same()
    [note] = result.report.declined
    assert note.rule == "mine" and "verified on only 1 of 3 shapes" in note.reason
    assert result.applied == ["matmul_bias"]


@pytest.mark.parametrize(
    "source",
    [lambda b: b.input(1, 1), lambda b: b.input(40)[7:19].view("float32", (3, 4))],
    ids=["lengths of 1", "a slice"],
)
def test_X5_lengths_that_seem_fixed_are_changed_too(source):
    def program(b):
        return b.exp(b.tanh(source(b)))

    rule = wrong(lambda y: y if len(y) in (1, 3) and y.shape[1] in (1, 4) else -y)
    assert [note.rule for note in both(program, graph.Policy(rules=[rule])).report.rejected] == [
        "mine"
    ]
    assert both(program, graph.Policy(rules=[wrong(lambda y: y)])).applied == ["mine"]


def test_X5_a_rule_that_is_right_only_for_positive_inputs_is_not_passed_by_them():
    policy = graph.Policy(rules=[graph.Rule("mine", "exp(abs(x))", "exp(x)")])
    result = both(lambda b: b.exp(b.abs(b.input(16, values=np.linspace(0, 1, 16)))), policy)
    assert [note.rule for note in result.report.rejected] == ["mine"]


def test_X2_what_would_overflow_float16_stays_in_float32():
    def program(b):
        large = b.matmul(b.input(8, 32, scale=300), b.input(32, 16, scale=300))
        return linear(b, b.layer_norm(large, 16), 4)

    result = both(program, graph.Policy(precision="float16", force=True)).assert_same(5e-3)
    [note] = result.report.rejected
    assert (note.rule, note.operator) == ("narrow_products", "matmul") and "infinite" in note.reason
    assert result.kernels[:2] == ["matmul", "layer_norm"] and "narrow_products" in result.applied


def test_X5_narrowing_stops_where_the_error_passes_the_tolerance():
    def program(b):
        x = b.input(8, 16)
        for _ in range(12):
            x = b.tanh(b.matmul(x, b.input(16, 16, scale=0.3)))
        return x

    result = both(program, graph.Policy(precision="float16", force=True, tolerance=2e-3))
    assert "the graph stays in float32" in result.assert_same(2e-3).report.rejected[0].reason
    assert 0 < result.applied.count("narrow_products") < 12


def test_X5_inputs_that_are_not_yet_written_are_made_up():
    async def main(rt):
        rt.set_device(0)
        stream = rt.create_stream()
        with stream.capture() as captured:
            out = attention(Bench(rt, stream), dtype="float16")
        report = graph.optimize(captured, outputs=out)[1]
        await rt.reset_device(0)
        return report

    outcome = npusim.run(main, logger=False)
    assert (outcome.findings, outcome.value.rejected, outcome.value.after.operators) == ([], (), 1)


def test_X5_rounding_among_the_smallest_numbers_of_float16_is_not_blamed_on_a_rule():
    product = {"c": lambda m: m.a * m.b}
    policy = graph.Policy(
        rules=[graph.Rule("mine", "muls(muls(x, a), b)", "muls(x, c)", let=product)]
    )
    result = both(lambda b: b.muls(b.muls(b.input(8, 8, dtype="float16"), 1e-6), 0.7), policy)
    assert result.applied == ["mine"]
