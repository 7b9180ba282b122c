"""A worker thread allocates with no context, since only the main thread set the device.

A reported bug. Hardware gives 107002 at the allocation. The finding adds which thread did set
a device, and where. `worker-without-context-fixed` is the cure.
"""

import npusim


async def load_weights(rt):
    return await rt.to_device([0.5, 1.5, 2.5], "float32", name="weights")


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    loader = rt.spawn(load_weights, rt, name="loader")
    with await loader.join() as weights:
        loaded = (await rt.read_now(weights)).tolist()
    print(f"loaded {loaded}")
    return loaded
