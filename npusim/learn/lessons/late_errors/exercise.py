"""`main` should return the squares of each batch, with None in place of a batch whose kernel fails.

It works until a kernel does fail. Make it lose that batch, and no other.
"""

import numpy as np

import npusim

BATCHES = np.array([[1, 2], [3, 4], [5, 6]])


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, batches: np.ndarray = BATCHES) -> object:
    rt.set_device(0)
    failed = []
    async with (
        await rt.to_device(batches, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="y") as y,
        rt.create_stream() as stream,
    ):
        for i in range(len(batches)):
            try:
                stream.launch(square, x[i], y[i])
            except npusim.AclError:
                failed.append(i)
        await stream.synchronize()
        result = [None if i in failed else await rt.read_now(y[i]) for i in range(len(batches))]
    print(*result)
    return result
