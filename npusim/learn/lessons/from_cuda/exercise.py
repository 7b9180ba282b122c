"""This line-by-line port of a correct CUDA program should add one to `values`, then square them.

It counts on three waits that don't happen here. Make it right, and still free every buffer.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=100e-6)
def add_one(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x + 1


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    rt.set_device(0)
    stream = rt.create_stream()
    x = await rt.to_device(values, name="x")
    y = rt.malloc(x.shape, x.dtype, name="y")
    z = rt.malloc(x.shape, x.dtype, name="z")
    stream.launch(add_one, x, y)
    rt.default_stream.launch(square, y, z)
    rt.free(x)
    result = await rt.read_now(z)
    await stream.destroy()
    rt.free(y)
    rt.free(z)
    print(result)
    return result
