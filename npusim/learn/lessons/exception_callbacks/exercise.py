"""`main` should add one to `values` and square them. If a kernel fails, it should return a report:
that kernel's name, and whether the device asks for a repair.

The name is sometimes missing, and the second part is a guess. Make both dependable.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=10e-6)
def add_one(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x + 1


@npusim.kernel(duration=10e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    rt.set_device(0)
    result: object
    heard = []
    try:
        async with (
            await rt.to_device(values, name="x") as x,
            rt.malloc(x.shape, x.dtype, name="y") as y,
            rt.malloc(x.shape, x.dtype, name="z") as z,
            rt.create_stream() as stream,
        ):
            stream.launch(add_one, x, y)
            stream.launch(square, y, z)
            rt.on_exception(lambda info: heard.append(info.kernel))
            await stream.synchronize()
            result = await rt.read_now(z)
    except npusim.AclError as error:
        needs_repair = error.code != npusim.Code.RT_VECTOR_CORE_EXCEPTION
        result = [heard[0] if heard else None, needs_repair]
    print(result)
    return result
