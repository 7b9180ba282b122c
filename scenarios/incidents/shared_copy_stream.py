"""Workers on devices 1 to 3 queue their copies on one stream, which was made under device 0.

A reported bug. Hardware gives 107003 at the copy. The finding adds the stream's context and
the thread's, and where each was made. `shared-copy-stream-fixed` is the cure.
"""

import numpy as np

import npusim

DEVICES = 4


async def upload(rt, device, copies):
    rt.set_device(device)
    async with (
        rt.malloc_host(4, "int32", name="staging") as staging,
        rt.malloc(4, "int32", name="shard") as shard,
    ):
        staging.write(np.arange(4) * device)
        copies.memcpy(shard, staging)
        await copies.synchronize()
        return (await rt.read_now(shard)).tolist()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    copies = rt.create_stream(name="copies")
    workers = [rt.spawn(upload, rt, n, copies, name=f"worker {n}") for n in range(1, DEVICES)]
    shards = [await worker.join() for worker in workers]
    await copies.destroy()
    print(f"uploaded {shards}")
    return shards
