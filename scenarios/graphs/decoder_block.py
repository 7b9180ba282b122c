"""A transformer decoder block (RMSNorm, rotary positions, SwiGLU) at four levels of optimization.

Each level serves requests of six lengths, and is compared with a NumPy implementation in float64.
Without buckets, the first request of each length waits for a compile. All times are modelled.
"""

import numpy as np
from _layers import numpy_attention, random_weights
from _levels import BUCKETS, MASKED, compare_levels

import npusim
from npusim import ops

WIDTH, HEADS, HIDDEN = 256, 4, 512
HALF = WIDTH // HEADS // 2


def attention(layers, w, x, mask):
    def rotate(heads):
        length = heads.shape[1]
        straight = layers.like(ops.mul, heads, w["cos"][:length])
        turned = layers.like(ops.mul, layers.matmul(heads, w["turn"]), w["sin"][:length])
        return layers.like(ops.add, straight, turned)

    q, k, v = (layers.split_heads(layers.linear(x, w[name]), HEADS) for name in "qkv")
    return layers.linear(layers.attention(rotate(q), rotate(k), v, mask), w["o"])


def block(layers, w, x, mask):
    x = layers.like(ops.add, x, attention(layers, w, layers.rms_norm(x, w["gain1"]), mask))
    both = layers.linear(layers.rms_norm(x, w["gain2"]), w["gate_up"])
    gated = layers.run(ops.swi_glu, (*x.shape[:-1], HIDDEN), both)
    return layers.like(ops.add, x, layers.linear(gated, w["down"]))


def angles(length):
    return np.arange(length)[:, None, None] * 10_000.0 ** (-np.arange(HALF) / HALF)


def numpy_block(w, x, mask):
    def norm(x, gain):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * gain

    def rotate(heads):
        turned = (heads[..., :HALF] + 1j * heads[..., HALF:]) * np.exp(1j * angles(x.shape[1]))
        return np.concatenate([turned.real, turned.imag], -1)

    q, k, v = ((norm(x, w["gain1"]) @ w[name]).reshape(*x.shape[:2], HEADS, -1) for name in "qkv")
    x = x + numpy_attention(rotate(q), rotate(k), v, mask) @ w["o"]
    gate, up = np.split(norm(x, w["gain2"]) @ w["gate_up"], 2, -1)
    return x + (gate / (1 + np.exp(-gate)) * up) @ w["down"]


async def main(rt: npusim.Runtime, rounds: int = 10):
    random = np.random.default_rng(0)
    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH))
    shapes |= {"gate_up": (WIDTH, 2 * HIDDEN), "down": (HIDDEN, WIDTH)}
    weights = random_weights(random, shapes, gains={"gain1": WIDTH, "gain2": WIDTH})
    both_halves = np.tile(angles(BUCKETS[-1]), 2)
    turn = np.eye(2 * HALF, k=HALF) - np.eye(2 * HALF, k=-HALF)
    tables = {"cos": np.cos(both_halves), "sin": np.sin(both_halves), "turn": turn}
    weights |= {name: table.astype(np.float32) for name, table in tables.items()}

    def make_inputs(length):
        future = np.triu(np.full((length, length), MASKED), 1)
        return {"x": random.standard_normal((1, length, WIDTH)), "mask": future}

    model = attention, block, numpy_block
    return await compare_levels(rt, *model, weights, make_inputs, (0, 1), int(rounds))
