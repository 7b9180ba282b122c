"""A transformer encoder block (LayerNorm, GELU) at four levels of graph optimization.

Each level serves requests of six lengths, and is compared with a NumPy implementation in float64.
Without buckets, the first request of each length waits for a compile. All times are modelled.
"""

import math

import numpy as np
from _layers import numpy_attention, random_weights
from _levels import MASKED, compare_levels

import npusim
from npusim import ops

WIDTH, HEADS, HIDDEN = 256, 4, 512


def attention(layers, w, x, mask):
    q, k, v = (layers.split_heads(layers.linear(x, w[n], w[f"{n}_bias"]), HEADS) for n in "qkv")
    return layers.linear(layers.attention(q, k, v, mask), w["o"], w["o_bias"])


def block(layers, w, x, mask):
    x = layers.like(ops.add, x, attention(layers, w, x, mask))
    x = layers.like(ops.layer_norm, x, WIDTH, w["gain1"], w["shift1"])
    hidden = layers.like(ops.gelu, layers.linear(x, w["up"], w["up_bias"]))
    x = layers.like(ops.add, x, layers.linear(hidden, w["down"], w["down_bias"]))
    return layers.like(ops.layer_norm, x, WIDTH, w["gain2"], w["shift2"])


def numpy_block(w, x, mask):
    def norm(x, gain, shift):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + shift

    q, k, v = ((x @ w[n] + w[f"{n}_bias"]).reshape(*x.shape[:2], HEADS, -1) for n in "qkv")
    x = norm(x + numpy_attention(q, k, v, mask) @ w["o"] + w["o_bias"], w["gain1"], w["shift1"])
    hidden = x @ w["up"] + w["up_bias"]
    hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
    return norm(x + hidden @ w["down"] + w["down_bias"], w["gain2"], w["shift2"])


async def main(rt: npusim.Runtime, rounds: int = 10):
    random = np.random.default_rng(0)
    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {
        "up": (WIDTH, HIDDEN),
        "down": (HIDDEN, WIDTH),
    }
    biases = {f"{name}_bias": shape[1] for name, shape in shapes.items()}
    biases |= {"shift1": WIDTH, "shift2": WIDTH}
    weights = random_weights(random, shapes, biases, {"gain1": WIDTH, "gain2": WIDTH})

    def make_inputs(length):
        hidden_tokens = np.where(np.arange(length) % 7 == 3, MASKED, 0.0)
        return {"x": random.standard_normal((1, length, WIDTH)), "mask": hidden_tokens}

    model = attention, block, numpy_block
    return await compare_levels(rt, *model, weights, make_inputs, 0, int(rounds))
