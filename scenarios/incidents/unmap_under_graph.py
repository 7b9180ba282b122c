"""A server parks its weights by unmapping them, while a graph that reads them is still running.

A reported bug. On hardware the worker dies; here the replay fails with 507011, which nothing
catches. The finding names the unmap and the unfinished task. `unmap-under-graph-fixed` is the cure.
"""

import numpy as np

import npusim


@npusim.kernel(duration=5e-3)
def decode(weights: npusim.In, state: npusim.InOut):
    state += weights


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.reserve(4, "int32", name="weights") as weights,
        rt.malloc_physical(weights.nbytes, name="pages") as pages,
        await rt.to_device([0, 0, 0, 0], "int32", name="state") as state,
        rt.create_stream(name="compute") as compute,
    ):
        rt.map(weights, pages)
        await rt.memcpy(weights, np.array([1, 2, 3, 4], "int32"))
        with compute.capture() as graph:
            compute.launch(decode, weights, state)
        async with graph:
            graph.launch(compute)
            rt.unmap(weights)
            await rt.sleep(1)  # parked

            rt.map(weights, pages)
            graph.launch(compute)
            await compute.synchronize()
        result = (await rt.read_now(state)).tolist()
    print(f"after two steps: {result}")
    return result
