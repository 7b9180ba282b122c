"""`main` should return the squares of `values`, but it returns junk. Make it return the squares."""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    rt.set_device(0)
    async with (
        await rt.to_device(values, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="y") as y,
        rt.create_stream() as stream,
    ):
        stream.launch(square, x, y)
        result = await rt.read_now(y)
    print(result)
    return result
