"""An operator's input is uploaded on one stream, and the operator runs on another.

Nothing orders the two, so it computes on the old contents (O8).
"""

import numpy as np

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc_host((512, 512), "float32", name="staging") as staging,
        await rt.to_device(np.zeros((512, 512)), "float32", name="batch") as batch,
        rt.malloc((512, 512), "float32", name="scaled") as scaled,
        rt.create_stream(name="upload") as upload,
        rt.create_stream(name="compute") as compute,
    ):
        staging.write(3)
        upload.memcpy(batch, staging)
        ops.muls(compute, batch, 2, out=scaled)
        await rt.synchronize_device()
        return (await rt.read_now(scaled[0, :2])).tolist()
