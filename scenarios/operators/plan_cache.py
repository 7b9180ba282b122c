"""A plan cache cuts the host's time for each operator more than tenfold.

The plain loop plans, allocates, launches, synchronizes and frees at every step. The cached one
plans once, keeps its workspace and only launches (O9). All times are modelled.
"""

import numpy as np

import npusim
from npusim import ops

STEPS = 100


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((8, 1024)), "float32", name="x") as x,
        await rt.to_device(np.ones((1024, 8)), "float32", name="weight") as weight,
        rt.malloc((8, 8), "float32", name="out") as out,
        rt.create_stream(name="compute") as stream,
        ops.PlanCache(rt) as cache,
    ):
        start = rt.now
        for _ in range(STEPS):
            size, executor = ops.matmul.plan(x, weight, out=out)
            with rt.malloc(size, name="workspace") as workspace:
                executor.launch(workspace, stream)
                await stream.synchronize()
        plain, start = (rt.now - start) / STEPS, rt.now

        for _ in range(STEPS):
            cache.run(ops.matmul, stream, x, weight, out=out)
        cached = (rt.now - start) / STEPS
        await stream.synchronize()

    print(f"plain:  {plain * 1e6:.1f} us of host time a step (modelled)")
    print(f"cached: {cached * 1e6:.1f} us, with {cache.hits} hits in {STEPS} steps")
    return {"plain": plain, "cached": cached, "hits": cache.hits, "growths": cache.growths}
