"""The operators that graphs are rewritten with, against the reference, in generated layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops import reference
from tests.ops.tensors import FLOATS, INTEGERS, assert_close, compute, examples, tensors, zeros
from tests.ops.test_rules import refusal

lengths = st.sampled_from([3, 4, 2, 1, 0])
activations = st.sampled_from(["relu", "gelu", "silu", "sigmoid", "tanh"])


def check(draw, name, expected, dtype, /, **arguments):
    out = draw(tensors(np.shape(expected), dtype, written=True))
    assert_close(name, compute(name, **arguments, out=out)["out"], expected)


def activated(name, x):
    return reference.each(reference.UNARY[name], x).astype(float)


@examples(10)
@given(st.data(), st.sampled_from(FLOATS + INTEGERS), lengths)
def test_compare_select_reshape_and_pad(data, dtype, n):
    draw = data.draw
    x, y, picks = (
        draw(tensors((n, 4), dtype)),
        draw(tensors((4,), dtype)),
        zeros(n, 1, dtype="bool"),
    )
    picks.storage[::2] = True
    check(draw, "gt", x.exact > y.exact, "bool", self=x, other=y)
    check(draw, "lt", y.exact > x.exact, "bool", self=x, other=y)
    chosen = reference.each(lambda c, a, b: a if c else b, picks.exact, x.exact, y.exact)
    check(draw, "where", chosen, dtype, condition=picks, self=x, other=y)
    check(draw, "reshape", x.exact.reshape(2, 2 * n), dtype, self=x, shape=(2, 2 * n))
    padded = np.concatenate([x.exact, np.full((2, 4), 7, x.exact.dtype)])
    check(draw, "pad", padded, dtype, self=x, shape=(n + 2, 4), value=7)


@examples(12)
@given(st.data(), st.sampled_from(FLOATS), lengths, st.integers(1, 4))
def test_X3_attention(data, dtype, rows, keys):
    shapes = (2, rows, 4), (1, keys, 4), (2, keys, 3), (rows, keys)
    q, k, v, mask = (data.draw(tensors(shape, dtype)) for shape in shapes)
    scores = reference.matmul(q.exact, k.exact.swapaxes(1, 2)) * 0.3 + mask.exact
    expected = reference.matmul(reference.softmax(scores, 2).astype(float), v.exact)
    check(data.draw, "attention", expected, dtype, query=q, key=k, value=v, mask=mask, scale=0.3)


@examples(10)
@given(st.data(), st.sampled_from(FLOATS), lengths, activations)
def test_X3_fused_norms_and_products(data, dtype, rows, activation):
    draw, shapes = data.draw, [(rows, 4), (rows, 4), (4,), (4,), (4, 4), (2, 3)]
    x, residual, gain, bias, square, down = (draw(tensors(shape, dtype)) for shape in shapes)
    norm = {"x": x, "residual": residual, "eps": 0.1}
    layer = {**norm, "normalized_shape": 4, "weight": gain, "bias": bias}

    def layer_norm(values):
        return reference.layer_norm(values, 1, gain.exact, bias.exact, 0.1)[0]

    check(draw, "add_layer_norm", layer_norm(x.exact + residual.exact), dtype, **layer)
    expected = activated(activation, layer_norm(x.exact)) + residual.exact
    check(draw, "layer_norm_act_add", expected, dtype, **layer, activation=activation)
    normed = reference.rms_norm(x.exact, gain.exact, 0.1)[0]
    expected = activated(activation, normed) + residual.exact
    check(draw, "rms_norm_act_add", expected, dtype, **norm, gamma=gain, activation=activation)
    expected = reference.swi_glu(normed @ square.exact, 1).astype(float) @ down.exact
    arguments = {"x": x, "gamma": gain, "weight": down, "gate_up": square, "eps": 0.1}
    check(draw, "rms_norm_swi_glu_matmul", expected, dtype, **arguments)
    expected = activated(activation, x.exact @ square.exact + bias.exact)
    check(draw, "linear", expected, dtype, x=x, weight=square, bias=bias, activation=activation)


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("where", "condition", zeros(2, 4)),
        ("gt", "other", zeros(3)),
        ("reshape", "shape", (3, 3)),
        ("pad", "shape", (1, 4)),
        ("attention", "key", zeros(2, 3)),
        ("attention", "value", zeros(3, 4)),
        ("attention", "mask", zeros(3)),
        ("attention", "softmax_dtype", "int8"),
        ("linear", "activation", "swish"),
        ("linear", "activation", 1),
        ("linear", "bias", zeros(3)),
        ("add_layer_norm", "residual", zeros(3, 2, 4)),
        ("rms_norm_swi_glu_matmul", "weight", zeros(4, 4)),
    ],
)
def test_O2_the_argument_to_blame_is_named(name, argument, value):
    error = refusal(name, {argument: value})
    assert (error.code, error.reason.split()[0]) == (161002, f"`{argument}`")
