"""The library's helpers only queue work, so they can be captured.

One helper skips its synchronize during a capture. The other queues its copy from pinned memory.
"""

import npusim


@npusim.kernel(duration=50e-6)
def scale(x: npusim.InOut, factor: npusim.In):
    x *= factor


async def scale_and_check(rt, stream, x, factor, pinned):
    stream.launch(scale, x, factor)
    if stream.capture_status == "none":
        await stream.synchronize()  # so that a failure is reported here


async def upload_and_scale(rt, stream, x, factor, pinned):
    stream.memcpy(factor, pinned)
    stream.launch(scale, x, factor)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], "int32", name="x") as x,
        await rt.to_device([2], "int32", name="factor") as factor,
        rt.malloc_host(1, "int32", name="pinned") as pinned,
        rt.create_stream(name="compute") as compute,
    ):
        pinned.write(2)
        try:
            with compute.capture() as graph:
                await scale_and_check(rt, compute, x, factor, pinned)
        except npusim.AclError as error:
            print(f"falling back after {error.code}")
            with compute.capture() as graph:
                await upload_and_scale(rt, compute, x, factor, pinned)
        async with graph:
            graph.launch(compute)
            graph.launch(compute)
            await compute.synchronize()
        result = (await rt.read_now(x)).tolist()
    print(f"scaled twice: {result}")
    return result
