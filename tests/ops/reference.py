"""The operators from their definitions, in float64 or Python's integers. It imports no npusim."""

import itertools
import math

import numpy as np


def each(function, *arrays):
    """`function` of Python numbers, at every position of arrays that broadcast."""
    together = np.broadcast_arrays(*arrays)
    items = zip(*(array.ravel().tolist() for array in together), strict=True)
    return np.array([function(*item) for item in items], object).reshape(together[0].shape)


def wrapped(integers, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return each(lambda n: (n - low) % (high - low + 1) + low, integers)


def sigmoid(x):
    return (1 + math.tanh(x / 2)) / 2


UNARY = {
    "abs": abs,
    "exp": math.exp,
    "gelu": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    "relu": lambda x: x if x > 0 else 0,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "tanh": math.tanh,
}
BINARY = {
    "add": lambda a, b, alpha: a + alpha * b,
    "adds": lambda a, b, alpha: a + alpha * b,
    "div": lambda a, b: a / b,
    "mul": lambda a, b: a * b,
    "muls": lambda a, b: a * b,
    "sub": lambda a, b, alpha: a - alpha * b,
}


def cast_to_integer(x, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if x.dtype.kind != "f":
        return wrapped(x, dtype)
    return each(lambda v: 0 if math.isnan(v) else int(min(max(v, low), high)), x)


def permute(x, dims):
    out = np.empty([x.shape[axis] for axis in dims], x.dtype)
    for index in np.ndindex(x.shape):
        out[tuple(index[axis] for axis in dims)] = x[index]
    return out


def total(x, axes, keep):
    out = np.zeros([1 if axis in axes else n for axis, n in enumerate(x.shape)], object)
    for index in np.ndindex(x.shape):
        out[tuple(0 if axis in axes else i for axis, i in enumerate(index))] += x[index].item()
    return out if keep else out.reshape([n for a, n in enumerate(x.shape) if a not in axes])


def mean(x, axes, keep=True):
    count = math.prod(x.shape[axis] for axis in axes)
    return each(lambda s: s / count if count else math.nan, total(x, axes, keep)).astype(float)


def softmax(x, axis):
    powers = each(math.exp, x).astype(float)
    return each(lambda a, b: a / b, powers, total(powers, [axis], True))


def layer_norm(x, rank, weight, bias, eps):
    axes = range(x.ndim - rank, x.ndim)
    centre = mean(x, axes)
    rstd = (mean((x - centre) ** 2, axes) + eps) ** -0.5
    return (x - centre) * rstd * weight + bias, centre, rstd


def rms_norm(x, gamma, eps):
    rstd = (mean(x**2, range(x.ndim - gamma.ndim, x.ndim)) + eps) ** -0.5
    return x * rstd * gamma, rstd


def swi_glu(x, axis):
    half = x.shape[axis] // 2
    a, b = (x.take(np.arange(half) + start, axis) for start in (0, half))
    return each(lambda a, b: a * sigmoid(a) * b, a, b)


def matmul(a, b):
    rows, columns = "i" * (a.ndim > 1), "j" * (b.ndim > 1)
    return np.einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


def convolution(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    """A plain one gathers into each output position; a transposed one scatters each input's."""
    kernel, each_in = weight.shape[2:], x.shape[1] // groups
    each_out = weight.shape[1] if transposed else len(weight) // groups
    lengths = [
        (n - 1) * s - 2 * p + d * (k - 1) + extra + 1
        if transposed
        else (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d, extra in zip(
            x.shape[2:], kernel, stride, padding, dilation, output_padding, strict=True
        )
    ]
    out = np.zeros((len(x), groups * each_out, *lengths))
    coarse, fine = (x.shape[2:], lengths) if transposed else (lengths, x.shape[2:])
    for at, tap in itertools.product(np.ndindex(*coarse), np.ndindex(*kernel)):
        there = np.multiply(at, stride) - padding + np.multiply(tap, dilation)
        if not all(0 <= i < n for i, n in zip(there, fine, strict=True)):
            continue
        for group in range(groups):
            ins = slice(group * each_in, (group + 1) * each_in)
            outs = slice(group * each_out, (group + 1) * each_out)
            if transposed:
                out[:, outs, *there] += np.einsum("nc,cf->nf", x[:, ins, *at], weight[ins, :, *tap])
            else:
                out[:, outs, *at] += np.einsum(
                    "nc,fc->nf", x[:, ins, *there], weight[outs, :, *tap]
                )
    if bias is not None:
        for channel, value in enumerate(bias):
            out[:, channel] += value
    return out
