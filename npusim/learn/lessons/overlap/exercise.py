"""`main` returns the squares and the running totals of `values`. It is right, but slow.

Neither kernel needs the other's result. Make them run at the same time.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=2e-3, core="cube")
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


@npusim.kernel(duration=2e-3, core="vector")
def add_up(x: npusim.In, y: npusim.Out) -> None:
    y[:] = np.cumsum(x)


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    rt.set_device(0)
    async with (
        await rt.to_device(values, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="squares") as squares,
        rt.malloc(x.shape, x.dtype, name="totals") as totals,
        rt.create_stream(name="first") as first,
    ):
        first.launch(square, x, squares)
        await first.synchronize()
        first.launch(add_up, x, totals)
        await rt.synchronize_device()
        result = [await rt.read_now(squares), await rt.read_now(totals)]
    print(*result, f"after {rt.now * 1000:.0f} ms (modelled)")
    return result
