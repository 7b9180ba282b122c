"""A rule that is deliberately wrong is caught, named and not applied, while the right ones are.

It moves a ReLU ahead of a negative scale, which is sound only for a positive one.
"""

import numpy as np
from _layers import Layers

import npusim
from npusim import graph, ops

WRONG = graph.Rule("relu_first", "relu(muls(x, scale))", "muls(relu(x), scale)")


async def main(rt: npusim.Runtime):
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in ((8, 32), (32, 32), 32)]
    rt.set_device(0)
    stream = rt.create_stream()
    x, weight, bias = [await rt.to_device(each) for each in arrays]
    layers = Layers(rt, stream)
    with stream.capture() as captured:
        hidden = layers.like(ops.tanh, layers.linear(x, weight, bias))
        hidden = layers.like(ops.relu, layers.like(ops.muls, hidden, -0.5))
        out = layers.linear(hidden, weight, bias)

    optimized, report = graph.optimize(captured, graph.Policy(rules=[WRONG]), outputs=out)
    print(report)
    optimized.launch(stream)
    await stream.synchronize()
    result = await rt.read_now(out)
    await rt.reset_device(0)

    x, weight, bias = arrays
    expected = np.maximum(-0.5 * np.tanh(x @ weight + bias), 0) @ weight + bias
    return {"report": report, "error": float(np.abs(result - expected).max())}
