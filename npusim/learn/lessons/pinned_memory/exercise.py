"""`main` should return the squares of each batch, but it mistreats its pinned buffer in two ways.

Mend both. Each batch must still go to the device by a queued copy from pinned memory.
"""

import numpy as np

import npusim

BATCHES = np.array([[1, 2], [3, 4], [5, 6]])


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, batches: np.ndarray = BATCHES) -> object:
    rt.set_device(0)
    async with (
        rt.malloc(batches.shape, batches.dtype, name="x") as x,
        rt.malloc(batches.shape, batches.dtype, name="y") as y,
        rt.create_stream() as stream,
    ):
        staging = rt.malloc_host(batches[0].shape, batches.dtype, name="staging")
        for i, batch in enumerate(batches):
            staging.write(batch)
            stream.memcpy(x[i], staging)
            stream.launch(square, x[i], y[i])
        rt.free(staging)
        await stream.synchronize()
        result = await rt.read_now(y)
    print(*result)
    return result
