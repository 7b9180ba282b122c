"""An operator's output is read as soon as the operator is queued.

Phase two only queues the work, so the host gets what was there before (O8).
"""

import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((256, 256)), "float32", name="x") as x,
        await rt.to_device(np.zeros((256, 256)), "float32", name="product") as product,
        rt.create_stream(name="compute") as stream,
    ):
        ops.matmul(stream, x, x, out=product)
        corner = await rt.read_now(product[0, :2])
        return corner.tolist()
