"""The host waits for the copy's event before it refills the staging buffer.

The kernel still overlaps the refill.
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
        rt.create_event("ex", name="copied") as copied,
        rt.create_stream(name="compute") as stream,
    ):
        for values in ([1, 2], [10, 20], [100, 200]):
            await copied.synchronize()
            staging.write(values)
            stream.memcpy(batch, staging)
            stream.record(copied)
            stream.launch(add, batch, total)
        await stream.synchronize()
        return (await rt.read_now(total)).tolist()
