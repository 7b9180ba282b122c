"""`main` publishes the squares of each batch, and returns all that it has published.

If a kernel fails, only the batches before it may be published, and no later kernel may run. As it
is, stale numbers get out. Stop that, without making the host wait between launches.
"""

import numpy as np

import npusim

BATCHES = np.array([[1, 2], [3, 4], [5, 6]])


@npusim.kernel(duration=20e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, batches: np.ndarray = BATCHES) -> object:
    rt.set_device(0)
    published = []
    async with (
        await rt.to_device(batches, name="x") as x,
        rt.malloc(x[0].shape, x.dtype, name="y") as y,
        rt.malloc_host(y.shape, y.dtype, name="arrived") as arrived,
    ):
        stream = rt.create_stream()
        for i in range(len(batches)):
            stream.launch(square, x[i], y)
            stream.memcpy(arrived, y)
            stream.host_func(lambda: published.append(arrived.read()))
        try:
            await stream.synchronize()
        except npusim.AclError as error:
            print("gave up:", error.code)
        await stream.destroy(force=True)
    print(*published)
    return published
