"""`main` should return the squares of `values` or, if the kernel fails, the error's code.

It never notices a failure. Make it notice. The kernel must still be launched by the worker thread.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def quiet_library(rt: npusim.Runtime, x: npusim.Buffer, y: npusim.Buffer) -> None:
    async with rt.create_stream() as stream:
        try:
            stream.launch(square, x, y)
            await stream.synchronize()
        except npusim.AclError:
            pass


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    async def worker() -> None:
        rt.set_device(0)
        await quiet_library(rt, x, y)

    rt.set_device(0)
    async with (
        await rt.to_device(values, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="y") as y,
    ):
        await rt.spawn(worker).join()
        code = rt.get_last_error()
        result = await rt.read_now(y) if code == npusim.Code.SUCCESS else code
    print(result)
    return result
