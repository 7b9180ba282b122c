"""The workspace is freed only after the stream is synchronized."""

import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((2, 4096)), "float32", name="x") as x,
        rt.malloc((2, 2), "float32", name="gram") as gram,
        rt.create_stream(name="compute") as stream,
    ):
        size, executor = ops.matmul.plan(x, x.T, out=gram)
        with rt.malloc(size, name="workspace") as workspace:
            executor.launch(workspace, stream)
            await stream.synchronize()
        return (await rt.read_now(gram[0])).tolist()
