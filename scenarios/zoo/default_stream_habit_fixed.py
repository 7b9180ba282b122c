"""The histogram is cleared on the stream that fills it."""

import numpy as np

import npusim


@npusim.kernel(duration=30e-6)
def count(labels: npusim.In, bins: npusim.InOut):
    np.add.at(bins, labels, 1)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([0, 2, 2, 1, 2], "int32", name="labels") as labels,
        rt.malloc(3, "int32", name="bins") as bins,
        rt.create_stream(name="compute") as stream,
    ):
        stream.memset(bins, 0)
        stream.launch(count, labels, bins)
        await rt.synchronize_device()
        return (await rt.read_now(bins)).tolist()
