"""Policies and rules as people write them."""

import re

import pytest

from npusim import graph, ops
from tests.graph.programs import both, linear
from tests.ops.tensors import on_stream

FILE = """\
version = 1
precision = "float16"
softmax_fp32 = false
buckets = [256, 128]
disable = ["attention"]
"""


@pytest.mark.parametrize(
    "data",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.upper().replace("FALSE", '"False"').replace("FLOAT", " fp").encode("utf-16"),
    ],
)
def test_X1_a_file_is_the_same_policy(tmp_path, data):
    (path := tmp_path / "policy.toml").write_bytes(data)
    assert graph.Policy.load(path) == graph.Policy(
        precision="float16", softmax_fp32=False, buckets=(128, 256), disable=["attention"]
    )
    assert graph.Policy.load(path, precision="bfloat16").precision == "bfloat16"


def test_X2_a_file_can_hold_rules_and_be_given_to_optimize(tmp_path):
    (path := tmp_path / "policy.toml").write_text(
        'disable = "matmul_bias"\n'
        '[[rule]]\nname = "silu"\npattern = "mul(x, sigmoid(x))"\nreplacement = "silu(x)"\n'
    )
    result = both(lambda b: linear(b, b.mul(x := b.input(8, 16), b.sigmoid(x))), path)
    assert result.assert_same().kernels == ["silu", "matmul", "add"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "sets no key"),
        ("version = 2", "version 2 is unknown"),
        ("fuson = true", "did you mean 'fusion'"),
        ("fusion = 3", "value of fusion"),
        ('precision = "float17"', "did you mean 'float16'"),
        ("shapes = 2", "at least 3"),
        ("tolerance = -1", "from 0 to 1"),
        ("buckets = [0]", "at least 1"),
        ('disable = ["atention"]', "did you mean 'attention'"),
        ("rule = 3", "must be a table"),
        ('[[rule]]\nname = "a"', "'pattern' of a [[rule]] is missing"),
        ('[[rule]]\nname = "attention"\npattern = "abs(x)"\nreplacement = "x"', "already a rule"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, words):
    (path := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(ValueError, match=f"policy.toml: .*{re.escape(words)}"):
        graph.Policy.load(path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ("rleu(x)", "x", "did you mean 'relu'"),
        ("relu(x", "x", "never closed"),
        ("x", "x", "must be a call"),
        ("maybe(relu(x))", "x", "must be a call"),
        ("relu(x) + 1", "x", "begins no call"),
        ("__import__('os').getpid()", "x", "begins no call"),
        ("relu(x, y)", "x", "takes only self"),
        ("add(x)", "x", "`other` of `add` is missing"),
        ("add(x, 1)", "x", "`other` of `add` is a tensor"),
        ("softmax(x, dimm=1)", "x", "did you mean 'dim'"),
        ("softmax(x, 'a')", "x", "must be an integer"),
        ("relu(" * 60 + "x" + ")" * 60, "x", "over the limits"),
        ("relu(x)", "exp(y)", "name 'y'"),
        ("relu(x)", "1", "must be a call"),
        ("relu(x)", ops.add, "name 'self'"),
        ("relu(x)", print, "expected an operator"),
    ],
)
def test_a_bad_rule_is_refused_when_it_is_made(pattern, replacement, words):
    with pytest.raises(ValueError, match=f"of rule 'mine': .*{re.escape(words)}"):
        graph.Rule("mine", pattern, replacement)


def test_optimize_refuses_what_is_no_finished_graph_or_buffer():
    async def program(rt, stream):
        with stream.capture() as captured, pytest.raises(Exception, match="has not ended"):
            graph.optimize(captured)
        with pytest.raises(TypeError, match="expected a graph"):
            graph.optimize(stream)
        with pytest.raises(TypeError, match="each of `outputs` must be a buffer"):
            graph.optimize(captured, outputs="out")
        with pytest.raises(TypeError, match="the policy must be"):
            graph.optimize(captured, [])
        return len(graph.optimize(captured)[0])

    assert on_stream(program) == 0
