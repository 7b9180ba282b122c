"""`square` and `add_up` both need the result of `add_one`, but `add_up` starts too soon.

Make it wait. It must still overlap with `square`, and the host must not wait between launches.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])


@npusim.kernel(duration=1e-3)
def add_one(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x + 1


@npusim.kernel(duration=2e-3, core="cube")
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


@npusim.kernel(duration=2e-3)
def add_up(x: npusim.In, y: npusim.Out) -> None:
    y[:] = np.cumsum(x)


async def main(rt: npusim.Runtime, values: np.ndarray = VALUES) -> object:
    rt.set_device(0)
    async with (
        await rt.to_device(values, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="y") as y,
        rt.malloc(x.shape, x.dtype, name="squares") as squares,
        rt.malloc(x.shape, x.dtype, name="totals") as totals,
        rt.create_event("ex", name="ready") as ready,
        rt.create_stream(name="first") as first,
        rt.create_stream(name="second") as second,
    ):
        second.wait(ready)
        first.launch(add_one, x, y)
        first.launch(square, y, squares)
        first.record(ready)
        second.launch(add_up, y, totals)
        await rt.synchronize_device()
        result = [await rt.read_now(squares), await rt.read_now(totals)]
    print(*result)
    return result
