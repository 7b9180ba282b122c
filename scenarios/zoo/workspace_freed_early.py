"""A kernel's workspace is freed as soon as the kernel is queued.

On CUDA the free would wait for the kernel. Here it waits for nothing (M2).
"""

import numpy as np

import npusim


@npusim.kernel(duration=50e-6)
def median(values: npusim.In, workspace: npusim.Out, out: npusim.Out):
    workspace[:] = np.sort(values)
    out[:] = workspace[values.size // 2]


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([9, 1, 7, 3, 5], "int32", name="values") as values,
        rt.malloc(1, "int32", name="out") as out,
        rt.create_stream(name="compute") as stream,
    ):
        workspace = rt.malloc(values.shape, "int32", name="workspace")
        stream.launch(median, values, workspace, out)
        rt.free(workspace)
        await stream.synchronize()
        return (await rt.read_now(out)).item()
