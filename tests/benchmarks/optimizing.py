"""Optimizing a graph of 10,000 operators against one of 1,000, with verification."""

import numpy as np

import npusim
from npusim import graph, ops
from tests.benchmarks.measure import Figure, best_times

WIDTH = 16
LAYER = 10
"""The operators of a layer, which fuse into three."""


def capture(rt, stream, x, weight, bias, operators):
    def run(operator, *arguments):
        operator(stream, *arguments, out=(out := rt.malloc((WIDTH, WIDTH), "float32")))
        return out

    with stream.capture() as captured:
        for _ in range(operators // LAYER):
            hidden = run(ops.tanh, run(ops.add, run(ops.matmul, x, weight), bias))
            scores = run(ops.muls, run(ops.matmul, hidden, run(ops.permute, x, (1, 0))), 0.25)
            mixed = run(ops.matmul, run(ops.softmax, scores), x)
            x = run(ops.layer_norm, run(ops.add, x, mixed), WIDTH)
    return captured, x


async def program(rt, sizes):
    rt.set_device(0)
    stream, random = rt.create_stream(), np.random.default_rng(0)
    shapes = (WIDTH, WIDTH), (WIDTH, WIDTH), WIDTH
    inputs = [await rt.to_device(random.standard_normal(each) / 4, "float32") for each in shapes]

    def work(operators):
        captured, out = capture(rt, stream, *inputs, operators)

        def optimize():
            report = graph.optimize(captured, outputs=out)[1]
            assert report.after.operators == 3 * operators // LAYER, "all must be fused"

        return optimize

    times = best_times(*map(work, sizes), rounds=3)
    await rt.reset_device(0)
    return times


def figures():
    outcome = npusim.run(program, (1_000, 10_000), logger=False)
    outcome.check()
    small, large = outcome.value
    yield Figure(
        "optimizing and verifying 10,000 operators: time against 1,000",
        large / small,
        f"{large:.2f} s against {small:.2f} s",
        at_most=12,
    )
