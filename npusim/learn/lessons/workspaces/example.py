import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((32, 1024)), "float32", name="x") as x,
        await rt.to_device(np.ones((1024, 8)), "float32", name="w") as w,
        rt.malloc((32, 8), "float32", name="y") as y,
        rt.create_stream() as stream,
    ):
        size, _ = ops.matmul.plan(x[:1], w, out=y[:1])
        with (
            rt.malloc(size, name="workspace") as workspace,
            await rt.to_device(np.zeros(1024), "float32", name="bias") as bias,
        ):
            needed, executor = ops.matmul.plan(x, w, out=y)
            print(f"1 row needs {size} bytes, and 32 rows need {needed}")
            try:
                executor.launch(workspace, stream)
                await stream.synchronize()
                print("bias:", await rt.read_now(bias[:2]))
            except npusim.AclError:
                print("bias: not read")
