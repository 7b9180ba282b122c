"""`main` should return `values` times `weights`, even if a kernel traps or memory goes bad.

Trying again is enough for a trap, but not for a memory fault. Make it recover from both.
"""

import numpy as np

import npusim

VALUES = np.array([1, 2, 3, 4])
WEIGHTS = np.array([10, 20, 30, 40])


@npusim.kernel(duration=100e-6)
def weigh(x: npusim.In, w: npusim.In, y: npusim.Out) -> None:
    y[:] = x * w


async def main(
    rt: npusim.Runtime, values: np.ndarray = VALUES, weights: np.ndarray = WEIGHTS
) -> object:
    rt.set_device(0)
    async with (
        await rt.to_device(values, name="x") as x,
        await rt.to_device(weights, name="w") as w,
        rt.malloc(x.shape, x.dtype, name="y") as y,
        rt.create_stream() as stream,
    ):
        for attempt in (1, 2, 3):
            try:
                stream.launch(weigh, x, w, y)
                await stream.synchronize()
                break
            except npusim.AclError as error:
                if attempt == 3:
                    raise
                print(f"attempt {attempt}: {error.code}")
        result = await rt.read_now(y)
    print(result)
    return result
