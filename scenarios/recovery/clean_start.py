"""Undo a half-finished start, then start again with a smaller cache.

Each resource goes on an exit stack as soon as it exists. If a later step fails, the stack releases
just those, newest first, so the next attempt has all the memory again. If none fails, the engine
takes the stack over, and the same code is its shutdown.

    npusim run clean-start --faults out-of-memory
"""

import contextlib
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
    weights: npusim.Buffer
    cache: npusim.Buffer
    stream: npusim.Stream
    resources: contextlib.AsyncExitStack


async def start(rt, rows):
    async with contextlib.AsyncExitStack() as undo:
        keep = undo.enter_async_context
        await keep(rt.create_context(0))
        weights = await keep(await rt.to_device(WEIGHTS, name="weights"))
        cache = await keep(rt.malloc((rows, 4), "float32", name="cache"))
        stream = await keep(rt.create_stream())  # Last, so its tasks end before any free.
        stream.memset(cache, 0)
        await stream.synchronize()
        return Engine(weights, cache, stream, undo.pop_all())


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
    async with engine.resources:
        engine.stream.launch(project, engine.weights, engine.cache[0], [1, 0, 2, 0])
        await engine.stream.synchronize()
        row = (await rt.read_now(engine.cache[0])).tolist()
    print(f"{row}, with {engine.cache.shape[0]} cache rows")
    return row
