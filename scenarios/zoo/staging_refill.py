"""A pinned staging buffer is refilled right after its copy is queued.

A reported bug. The copy reads its source when it runs (M6), so hardware gives no error and,
sometimes, the wrong batch.
"""

import npusim


@npusim.kernel(duration=50e-6)
def add(batch: npusim.In, total: npusim.InOut):
    total += batch


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc_host(2, "int32", name="staging") as staging,
        rt.malloc(2, "int32", name="batch") as batch,
        await rt.to_device([0, 0], "int32", name="total") as total,
        rt.create_stream(name="compute") as stream,
    ):
        for values in ([1, 2], [10, 20], [100, 200]):
            staging.write(values)
            stream.memcpy(batch, staging)
            stream.launch(add, batch, total)
        await stream.synchronize()
        return (await rt.read_now(total)).tolist()
