"""Algorithms agree, really use their workspaces, and are each the modelled fastest somewhere."""

import itertools

import numpy as np
import pytest

import npusim
from npusim import ops
from tests.ops.tensors import FLOATS, assert_close, compute, dense, on_device, on_stream, zeros


def layer(batch, channels, filters, size, kernel, stride=1, groups=1, rank=2):
    """A convolution that is padded to keep its size, but for the stride."""
    shapes = {
        "input": (batch, channels, *[size] * rank),
        "weight": (filters, channels // groups, *[kernel] * rank),
        "out": (batch, filters, *[-(-size // stride)] * rank),
    }
    return "convolution", shapes, {"stride": stride, "padding": kernel // 2, "groups": groups}


def product(rows, shared, columns):
    return "mm", {"self": (rows, shared), "mat2": (shared, columns), "out": (rows, columns)}, {}


def reduction(name, rows, length):
    return name, {"self": (rows, length), "out": (rows,)}, {"dims": 1}


# Each with the algorithm that is the modelled fastest in float32.
REALISTIC = {
    "depthwise 3x3": (layer(8, 96, 96, 56, 3, groups=96), "direct"),
    "few channels": (layer(8, 3, 16, 224, 3, stride=2), "direct"),
    "7x7 stem": (layer(8, 3, 64, 224, 7, stride=2), "im2col"),
    "pointwise": (layer(8, 256, 128, 56, 1), "im2col"),
    "3x3 that halves": (layer(8, 128, 256, 28, 3, stride=2), "im2col"),
    "3x3 on a tiny image": (layer(1, 512, 512, 7, 3), "im2col"),
    "3x3 on a large image": (layer(8, 64, 64, 56, 3), "winograd"),
    "3x3 at batch 64": (layer(64, 256, 256, 14, 3), "winograd"),
    "3x3 at batch 16": (layer(16, 256, 256, 14, 3), "winograd"),
    "depthwise 31x31": (layer(16, 128, 128, 96, 31, groups=128), "fft"),
    "long audio filter": (layer(8, 2, 2, 48_000, 1025, rank=1), "fft"),
    "square product": (product(2048, 2048, 2048), "plain"),
    "short product": (product(4096, 64, 64), "plain"),
    "long thin product": (product(64, 8192, 64), "split"),
    "many short sums": (reduction("reduce_sum", 4096, 512), "plain"),
    "one long sum": (reduction("reduce_sum", 1, 1_000_000), "split"),
    "a few long means": (reduction("mean", 3, 50_176), "split"),
}
SMALL = {
    "3x3": layer(2, 64, 8, 15, 3),
    "mm": product(5, 5000, 7),
    "reduce_sum": reduction("reduce_sum", 6, 20_001),
    "mean": reduction("mean", 6, 20_001),
}


def planned(case, dtype="float32", mode="heuristic", algorithm=None):
    name, shapes, settings = case

    async def program(rt, stream):
        buffers = {key: rt.malloc(shape, dtype) for key, shape in shapes.items()}
        choice = {"handle": ops.Handle(rt, mode), "algorithm": algorithm}
        return getattr(ops, name).plan(**buffers, **settings, **choice)[1]

    return on_stream(program)


def filled(case, dtype="float32"):
    name, shapes, settings = case
    random = np.random.default_rng(0)
    inputs = {key: dense(random.normal(size=shape), dtype) for key, shape in shapes.items()}
    return name, inputs | settings | {"out": zeros(*shapes["out"], dtype=dtype)}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", SMALL)
def test_algorithms_agree_on_long_sums_but_round_differently(case, dtype):
    name, arguments = filled(SMALL[case], dtype)
    algorithms = getattr(ops, name).algorithms
    results = [compute(name, **arguments, algorithm=each)["out"] for each in algorithms]
    for one, other in itertools.combinations(results, 2):
        assert_close(name, one, other)
        assert dtype != "float32" or one.tobytes() != other.tobytes()


@pytest.mark.parametrize("case", REALISTIC)
def test_the_modelled_fastest(case):
    problem, fastest = REALISTIC[case]
    assert planned(problem, mode="autotune").algorithm == fastest


def test_the_heuristic_is_usually_but_not_always_right():
    right = [
        planned(problem, dtype).algorithm == planned(problem, dtype, "autotune").algorithm
        for (problem, _), dtype in itertools.product(REALISTIC.values(), ["float32", "float16"])
    ]
    assert 0.8 <= np.mean(right) < 1


def test_convolution_needs_from_no_workspace_to_the_most():
    order = ["direct", "winograd", "im2col", "fft"]
    sizes = [planned(layer(8, 64, 64, 56, 3), algorithm=each).workspace_size for each in order]
    assert sizes[0] == 0
    assert sizes == sorted(set(sizes))


@pytest.mark.parametrize(
    ("case", "algorithm"),
    [("3x3", "im2col"), ("3x3", "winograd"), ("3x3", "fft")]
    + [(case, "split") for case in ("mm", "reduce_sum", "mean")],
)
def test_the_result_comes_from_the_workspace(case, algorithm):
    name, arguments = filled(SMALL[case])

    @npusim.kernel(duration=1e-6)
    def wipe(memory: npusim.Out):
        memory[...] = 0

    async def main(rt, wiped):
        rt.set_device(0)
        ours, theirs = rt.create_stream(), rt.create_stream()
        views, _ = await on_device(rt, arguments)
        size, executor = getattr(ops, name).plan(**views, algorithm=algorithm)
        workspace = rt.malloc(size)
        executor.launch(workspace, ours)
        theirs.launch(wipe, workspace if wiped else rt.malloc(size))
        await rt.synchronize_device()
        return await rt.read_now(views["out"])

    assert npusim.run(main, False).value.all()
    assert not npusim.run(main, True).value.any()
