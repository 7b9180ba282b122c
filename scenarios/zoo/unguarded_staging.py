"""Two loader threads fill the same pinned staging buffer, with nothing to keep them apart."""

import npusim


async def load(rt, context, staging, state, shard, values):
    rt.set_context(context)
    state["busy"] = True
    staging.write(values)
    await rt.sleep(5e-6)  # Verifies the shard's checksum.
    await rt.memcpy(shard, staging)
    state["busy"] = False


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    state = {"busy": False}
    with (
        rt.malloc_host(2, "int32", name="staging") as staging,
        rt.malloc((2, 2), "int32", name="weights") as weights,
    ):
        shared = rt, rt.context, staging, state
        first = rt.spawn(load, *shared, weights[0], [1, 2], name="first")
        second = rt.spawn(load, *shared, weights[1], [3, 4], name="second")
        await first.join()
        await second.join()
        return (await rt.read_now(weights)).tolist()
