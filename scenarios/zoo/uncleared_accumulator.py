"""Gradients are added into a fresh buffer, which is taken to hold zeros and holds junk."""

import npusim


@npusim.kernel
def accumulate(sample: npusim.In, gradient: npusim.InOut):
    gradient += 2 * sample


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([[1, 2], [3, 4], [5, 6]], "int32", name="samples") as samples,
        rt.malloc(2, "int32", name="gradient") as gradient,
        rt.create_stream(name="compute") as stream,
    ):
        for number in range(3):
            stream.launch(accumulate, samples[number], gradient)
        await stream.synchronize()
        return (await rt.read_now(gradient)).tolist()
