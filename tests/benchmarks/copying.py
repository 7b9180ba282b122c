"""A large copy through the emulator, with every check on, against NumPy's own."""

import time

import numpy as np

import npusim
from tests.benchmarks.measure import ROUNDS, Figure

SIZE = 256 << 20


async def program(rt):
    rt.set_device(0)
    stream, source, target = rt.create_stream(), np.ones(SIZE, "uint8"), np.ones(SIZE, "uint8")
    one, two = await rt.to_device(source), rt.malloc(SIZE)

    async def in_numpy():
        target[...] = source

    async def on_a_stream():
        stream.memcpy(two, one)
        await stream.synchronize()

    works = {
        "NumPy": in_numpy,
        "to the device": lambda: rt.memcpy(one, source),
        "on a stream": on_a_stream,
        "to the host": lambda: rt.memcpy(target, two),
    }
    best = dict.fromkeys(works, float("inf"))
    for _ in range(ROUNDS):
        for name, work in works.items():
            start = time.process_time()
            await work()
            best[name] = min(best[name], time.process_time() - start)
    await rt.reset_device(0)
    return best


def figures():
    outcome = npusim.run(program, logger=False)
    outcome.check()
    theirs = outcome.value.pop("NumPy")
    for name, ours in outcome.value.items():
        detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
        yield Figure(f"a 256 MB copy {name}: against NumPy", ours / theirs, detail, at_most=1.5)
