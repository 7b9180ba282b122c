"""The consumer is queued first, and its wait for an "ex" event with no record does nothing."""

import npusim


@npusim.kernel(duration=50e-6)
def reverse(values: npusim.InOut):
    values[:] = values[::-1].copy()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], "int32", name="values") as values,
        rt.malloc_host(3, "int32", name="result") as result,
        rt.create_event("ex", name="ready") as ready,
        rt.create_stream(name="compute") as compute,
        rt.create_stream(name="download") as download,
    ):
        download.wait(ready)
        download.memcpy(result, values)
        compute.launch(reverse, values)
        compute.record(ready)
        await rt.synchronize_device()
        return result.read().tolist()
