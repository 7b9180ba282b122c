"""`main` should square the first row, then the rest, but it mistreats its workspace in two ways.

Mend both. Keep the two launches, and leave the operator as it is.
"""

from types import SimpleNamespace

import numpy as np

import npusim
from npusim import ops

ROWS = np.arange(24).reshape(3, 8)


@ops.operator
def square(x: npusim.In, *, out: npusim.Out) -> dict[str, tuple[tuple[int, ...], object]]:
    return {"out": (x.shape, x.dtype)}


def fill_workspace(p: SimpleNamespace) -> None:
    p.products[...] = p.x * p.x


@square.algorithm(scratch=lambda p: {"products": (p.x.shape, p.x.dtype)}, prepare=fill_workspace)
def write_output(p: SimpleNamespace) -> None:
    p.out[...] = p.products


async def main(rt: npusim.Runtime, rows: np.ndarray = ROWS) -> object:
    rt.set_device(0)
    async with (
        await rt.to_device(rows, name="x") as x,
        rt.malloc(x.shape, x.dtype, name="y") as y,
        rt.create_stream() as stream,
    ):
        size, first = square.plan(x[:1], out=y[:1])
        _, rest = square.plan(x[1:], out=y[1:])
        workspace = rt.malloc(size, name="workspace")
        first.launch(workspace, stream)
        rest.launch(workspace, stream)
        rt.free(workspace)
        await stream.synchronize()
        result = await rt.read_now(y)
    print(*result)
    return result
