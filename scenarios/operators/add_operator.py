"""Adds two vectors with `aclnnAdd`, in its two phases.

This is hardware run H12. The device printed 1.5, 3.0 and so on, up to 12.0.
"""

import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(np.arange(1, 9), "float32", name="x") as x,
        await rt.to_device(np.arange(1, 9) / 2, "float32", name="y") as y,
        rt.malloc(8, "float32", name="sum") as out,
        rt.create_stream(name="compute") as stream,
        ops.WorkspacePool(rt) as pool,
    ):
        size, executor = ops.add.plan(x, y, alpha=1, out=out)
        with pool.borrow(stream, size) as workspace:
            executor.launch(workspace, stream)
        await stream.synchronize()
        result = (await rt.read_now(out)).tolist()
    print("sum:", *result)
    return {"sum": result}
