"""The sweep says `leak`: this starts again without releasing what the failed start had made.

Only a finished engine can be shut down. Each failed attempt leaves its context and weights behind,
just when memory is short. `clean-start` does it right.

    npusim run clean-start-naive --faults out-of-memory
    npusim sweep clean-start-naive
"""

from typing import NamedTuple

import numpy as np

import npusim

WEIGHTS = np.arange(16, dtype="float32").reshape(4, 4)
CACHE_ROWS = (4096, 1024, 256)
SHORTAGES = {npusim.Code.RT_MEMORY_ALLOCATION, npusim.Code.RT_NO_STREAM_RESOURCE}


@npusim.kernel(duration=100e-6, core="cube")
def project(weights: npusim.In, row: npusim.Out, prompt: list):
    row[:] = weights @ prompt


class Engine(NamedTuple):
    context: npusim.Context
    weights: npusim.Buffer
    cache: npusim.Buffer
    stream: npusim.Stream


async def start(rt, rows):
    # The mistake: if one of these lines fails, nobody holds what the earlier ones made.
    context = rt.create_context(0)
    weights = await rt.to_device(WEIGHTS, name="weights")
    cache = rt.malloc((rows, 4), "float32", name="cache")
    stream = rt.create_stream()
    stream.memset(cache, 0)
    await stream.synchronize()
    return Engine(context, weights, cache, stream)


async def start_as_large_as_fits(rt):
    for rows in CACHE_ROWS[:-1]:
        try:
            return await start(rt, rows)
        except npusim.AclError as error:
            if error.code not in SHORTAGES:
                raise
            print(f"no start with {rows} cache rows: {error.code}")
    return await start(rt, CACHE_ROWS[-1])


async def main(rt: npusim.Runtime):
    engine = await start_as_large_as_fits(rt)
    async with engine.context, engine.weights, engine.cache, engine.stream:
        engine.stream.launch(project, engine.weights, engine.cache[0], [1, 0, 2, 0])
        await engine.stream.synchronize()
        row = (await rt.read_now(engine.cache[0])).tolist()
    print(f"{row}, with {engine.cache.shape[0]} cache rows")
    return row
