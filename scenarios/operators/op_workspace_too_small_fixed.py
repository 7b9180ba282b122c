"""The workspace is sized for the largest batch."""

import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((32, 1024)), "float32", name="x") as x,
        await rt.to_device(np.ones((1024, 8)), "float32", name="weight") as weight,
        rt.malloc((32, 8), "float32", name="out") as out,
        rt.create_stream(name="compute") as stream,
    ):
        size, _ = ops.matmul.plan(x, weight, out=out)
        with (
            rt.malloc(size, name="workspace") as workspace,
            await rt.to_device(np.zeros(1024), "float32", name="bias") as bias,
        ):
            for batch in (1, 32):
                _, executor = ops.matmul.plan(x[:batch], weight, out=out[:batch])
                executor.launch(workspace, stream)
            ops.add(stream, out, bias[:8], out=out)
            await stream.synchronize()
        return (await rt.read_now(out[0, :2])).tolist()
