"""The server waits for its last replay before it parks the weights.

The pages keep their contents while they are unmapped, and the graph works again once they are back
at the addresses that it captured.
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
            await compute.synchronize()
            rt.unmap(weights)
            await rt.sleep(1)  # parked

            rt.map(weights, pages)
            graph.launch(compute)
            await compute.synchronize()
        result = (await rt.read_now(state)).tolist()
    print(f"after two steps: {result}")
    return result
