"""`main` should add one to `values`, then square them. It does, but only by luck of timing.

Make it right under any timing. The host must not wait between the two launches.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=90e-6)
def add_one(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x + 1


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    rt.set_device(0)
    async with (
        await rt.to_device(values, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="y") as y,
        rt.malloc(x.shape, x.dtype, name="z") as z,
        rt.create_stream(name="first") as first,
        rt.create_stream(name="second") as second,
    ):
        first.launch(add_one, x, y)
        second.launch(square, y, z)
        await rt.synchronize_device()  # Waits for both streams.
        result = await rt.read_now(z)
    print(result)
    return result
