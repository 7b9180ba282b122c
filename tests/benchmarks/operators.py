"""A matrix product through the emulator, with every check on, against NumPy's own."""

import time

import numpy as np

import npusim
from npusim import ops
from tests.benchmarks.measure import Figure

SIZE = 512
ROUNDS = 500


async def program(rt, a, b):
    """The least time of a product each way. They take turns, so that noise strikes both alike."""
    rt.set_device(0)
    stream, expected = rt.create_stream(), np.empty_like(a)
    x, y, z = await rt.to_device(a), await rt.to_device(b), rt.malloc(a.shape, a.dtype)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        # Not processor time, which counts the idle spinning of NumPy's threads.
        start = time.perf_counter()
        _, executor = ops.matmul.plan(x, y, out=z)
        executor.launch(None, stream)
        await stream.synchronize()
        middle = time.perf_counter()
        np.matmul(a, b, out=expected)
        ours.append(middle - start)
        theirs.append(time.perf_counter() - middle)
    assert np.allclose(await rt.read_now(z), expected, atol=1e-3), "the two must compute the same"
    await rt.reset_device(0)
    return min(ours), min(theirs)


def figures():
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    outcome = npusim.run(program, a, b)
    outcome.check()
    ours, theirs = outcome.value
    yield Figure(
        f"{SIZE}x{SIZE} float32 matmul, every check on: time against NumPy",
        ours / theirs,
        f"{ours * 1e3:.2f} ms against {theirs * 1e3:.2f} ms",
        at_most=1.3,
    )
