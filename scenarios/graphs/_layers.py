"""Operators that allocate their own results, as a framework's do, and attention built of them."""

import math

import numpy as np

from npusim import ops


class Layers:
    """Every reshape and transpose is a copy, as in a model that was exported naively."""

    def __init__(self, rt, stream):
        self.rt, self.stream = rt, stream

    def run(self, operator, shape, *arguments):
        out = self.rt.malloc(shape, "float32")
        operator(self.stream, *arguments, out=out)
        return out

    def like(self, operator, x, *arguments):
        return self.run(operator, x.shape, x, *arguments)

    def matmul(self, x, weight):
        return self.run(ops.matmul, (*x.shape[:-1], weight.shape[-1]), x, weight)

    def linear(self, x, weight, bias=None):
        product = self.matmul(x, weight)
        return product if bias is None else self.like(ops.add, product, bias)

    def product(self, x, y):
        return self.matmul(x, y)

    def permute(self, x, dims):
        return self.run(ops.permute, [x.shape[axis] for axis in dims], x, dims)

    def reshape(self, x, shape):
        return self.run(ops.reshape, shape, x, shape)

    def split_heads(self, x, heads):
        return self.reshape(x, (*x.shape[:-1], heads, x.shape[-1] // heads))

    def rms_norm(self, x, gamma):
        y, rstd = (self.rt.malloc(shape, "float32") for shape in (x.shape, (*x.shape[:-1], 1)))
        ops.rms_norm(self.stream, x, gamma, y_out=y, rstd_out=rstd)
        return y

    def attention(self, q, k, v, mask):
        """From (batch, length, heads, width) to (batch, length, heads * width)."""
        batch, length, heads, width = q.shape
        q, k, v = (self.permute(each, (0, 2, 1, 3)) for each in (q, k, v))
        scores = self.product(q, self.permute(k, (0, 1, 3, 2)))
        scores = self.like(ops.muls, scores, width**-0.5)
        scores = self.like(ops.add, scores, mask)
        mixed = self.product(self.like(ops.softmax, scores), v)
        return self.reshape(self.permute(mixed, (0, 2, 1, 3)), (batch, length, heads * width))


class ExportedLayers(Layers):
    """As PyTorch lowers them to its core operators, whose products have two or three dimensions.

    Its `expand` and `clone` and its transposes of weights are left out, and `addmm` is two calls.
    """

    def linear(self, x, weight, bias=None):
        rows = self.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        return self.reshape(super().linear(rows, weight, bias), (*x.shape[:-1], weight.shape[-1]))

    def product(self, x, y):
        batch = math.prod(x.shape[:-2])
        left, right = (self.reshape(each, (batch, *each.shape[-2:])) for each in (x, y))
        return self.reshape(self.matmul(left, right), (*x.shape[:-1], y.shape[-1]))


def numpy_attention(q, k, v, mask):
    scores = np.einsum("bihw,bjhw->bhij", q, k, optimize=True) / np.sqrt(q.shape[-1]) + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = np.einsum("bhij,bjhw->bihw", powers / powers.sum(-1, keepdims=True), v, optimize=True)
    return mixed.reshape(*q.shape[:2], -1)


def random_weights(random, matrices, biases=(), gains=()):
    """`matrices` and the vectors are names with their shapes."""
    weights = {n: random.standard_normal(s) / np.sqrt(s[0]) for n, s in dict(matrices).items()}
    weights |= {n: 0.1 * random.standard_normal(s) for n, s in dict(biases).items()}
    weights |= {n: 1 + 0.1 * random.standard_normal(s) for n, s in dict(gains).items()}
    return {name: values.astype(np.float32) for name, values in weights.items()}
