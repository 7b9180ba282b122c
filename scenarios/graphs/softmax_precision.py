"""The error of float16 grows over 20 attention layers, and more if softmax is in float16 too.

Each figure is a layer's root-mean-square error against NumPy in float64, relative to its output.
The default shape was picked to show both effects; the arguments give any other.
"""

import numpy as np
from _layers import Layers, numpy_attention, random_weights

import npusim
from npusim import graph, ops

LAYERS = 20

# At this size the casts cost more than they save, and the error is what is to be seen.
NARROW = {"precision": "float16", "force": True, "tolerance": 0.1}
POLICIES = {
    "float32": graph.Policy(),
    "float16, softmax in float32": graph.Policy(**NARROW),
    "float16, softmax too": graph.Policy(**NARROW, softmax_fp32=False),
}


def layer(layers, w, x, mask, heads):
    normed = layers.like(ops.layer_norm, x, x.shape[-1])
    q, k, v = (layers.split_heads(layers.matmul(normed, w[name]), heads) for name in "qkv")
    return layers.like(ops.add, x, layers.matmul(layers.attention(q, k, v, mask), w["o"]))


def numpy_layer(w, x, mask, heads):
    normed = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = ((normed @ w[name]).reshape(*x.shape[:2], heads, -1) for name in "qkv")
    return x + numpy_attention(q, k, v, mask) @ w["o"]


async def main(rt: npusim.Runtime, length: int = 128, width: int = 32, heads: int = 1):
    length, width, heads = int(length), int(width), int(heads)
    random = np.random.default_rng(0)
    stack = [random_weights(random, dict.fromkeys("qkvo", (width, width))) for _ in range(LAYERS)]
    for weights in stack:
        weights["q"] *= 3  # sharper, as trained attention is: flat, it soon makes all tokens alike
    future = np.triu(np.full((length, length), -1e4), 1)
    expected = [random.standard_normal((1, length, width), np.float32).astype(float)]
    for weights in stack:
        expected.append(numpy_layer(weights, expected[-1], future, heads))

    rt.set_device(0)
    stream = rt.create_stream()
    mask, states = (
        await rt.to_device(future, "float32"),
        [await rt.to_device(expected[0], "float32")],
    )
    stack = [
        {name: await rt.to_device(each) for name, each in weights.items()} for weights in stack
    ]
    constants = [buffer for weights in stack for buffer in weights.values()]
    with stream.capture() as captured:
        for weights in stack:
            states.append(layer(Layers(rt, stream), weights, states[-1], mask, heads))

    errors, shown = {}, (1, 5, 10, 15, 20)
    print(f"{'after layer':<28}" + "".join(f"{number:>9}" for number in shown))
    for name, policy in POLICIES.items():
        optimized, _ = graph.optimize(captured, policy, outputs=states[1:], constants=constants)
        optimized.launch(stream)
        await stream.synchronize()
        errors[name] = [
            float(np.linalg.norm(await rt.read_now(state) - exact) / np.linalg.norm(exact))
            for state, exact in zip(states, expected, strict=True)
        ]
        print(f"{name:<28}" + "".join(f"{errors[name][number]:>9.1e}" for number in shown))
    await rt.reset_device(0)
    return errors
