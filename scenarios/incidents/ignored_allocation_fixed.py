"""When the large workspace is refused, the work is queued with a small one.

Every path now either records the event that the other stream waits for, or raises.
"""

import numpy as np

import npusim

FAST_WORKSPACE = 256 << 30  # More than the device has.


@npusim.kernel(duration=100e-6)
def running_sum(values: npusim.InOut):
    values[:] = np.cumsum(values)


async def produce(rt, compute, values, ready):
    try:
        workspace = rt.malloc(FAST_WORKSPACE, name="workspace")
    except npusim.AclError as error:
        if error.code != npusim.Code.RT_MEMORY_ALLOCATION:
            raise
        print("no room for the large workspace; using a small one")
        workspace = rt.malloc(1 << 20, name="workspace")
    with workspace:
        compute.launch(running_sum, values)
        compute.record(ready)
        await compute.synchronize()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3, 4], "int32", name="values") as values,
        rt.malloc_host(4, "int32", name="result") as result,
        rt.create_event("sync", name="ready") as ready,
        rt.create_stream(name="compute") as compute,
        rt.create_stream(name="download") as download,
    ):
        download.wait(ready)
        download.memcpy(result, values)
        await produce(rt, compute, values, ready)
        await download.synchronize(timeout=60)
        sums = result.read().tolist()
    print(f"running sums {sums}")
    return sums
