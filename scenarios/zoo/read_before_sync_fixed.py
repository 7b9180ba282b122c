"""The stream is synchronized before its output is read."""

import numpy as np

import npusim


@npusim.kernel(duration=50e-6)
def relu(x: npusim.In, y: npusim.Out):
    y[:] = np.maximum(x, 0)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    result = np.zeros(4, "int32")
    async with (
        await rt.to_device([-1, 2, -3, 4], "int32", name="x") as x,
        rt.malloc(4, "int32", name="y") as y,
        rt.create_stream(name="compute") as stream,
    ):
        stream.launch(relu, x, y)
        await stream.synchronize()
        await rt.memcpy(result, y)
    return result.tolist()
