"""One stream's operator feeds another's, with no event between them.

The activation is the quicker of the two, and finishes before its input exists (O8).
"""

import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((256, 256)), "float32", name="x") as x,
        await rt.to_device(np.zeros((256, 256)), "float32", name="hidden") as hidden,
        rt.malloc((256, 256), "float32", name="out") as out,
        rt.create_stream(name="cube") as cube,
        rt.create_stream(name="vector") as vector,
    ):
        _, multiply = ops.matmul.plan(x, x, out=hidden)
        _, activate = ops.relu.plan(hidden, out=out)
        multiply.launch(None, cube)
        activate.launch(None, vector)
        await rt.synchronize_device()
        return (await rt.read_now(out[0, :2])).tolist()
