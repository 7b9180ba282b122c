"""The input is copied on the stream that uses it, so the copy comes first."""

import npusim


@npusim.kernel(duration=50e-6)
def center(batch: npusim.In, out: npusim.Out):
    out[:] = batch - batch.mean()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc_host(3, "float32", name="staging") as staging,
        rt.malloc(3, "float32", name="batch") as batch,
        rt.malloc(3, "float32", name="out") as out,
        rt.create_stream(name="compute") as compute,
    ):
        staging.write([1, 2, 6])
        compute.memcpy(batch, staging)
        compute.launch(center, batch, out)
        await rt.synchronize_device()
        return (await rt.read_now(out)).tolist()
