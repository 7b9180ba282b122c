"""Each worker makes a copy stream of its own, after it has set its device.

A stream takes tasks only from a thread that is in the stream's context.
"""

import numpy as np

import npusim

DEVICES = 4


async def upload(rt, device):
    rt.set_device(device)
    async with (
        rt.malloc_host(4, "int32", name="staging") as staging,
        rt.malloc(4, "int32", name="shard") as shard,
        rt.create_stream(name="copies") as copies,
    ):
        staging.write(np.arange(4) * device)
        copies.memcpy(shard, staging)
        await copies.synchronize()
        return (await rt.read_now(shard)).tolist()


async def main(rt: npusim.Runtime):
    workers = [rt.spawn(upload, rt, n, name=f"worker {n}") for n in range(1, DEVICES)]
    shards = [await worker.join() for worker in workers]
    print(f"uploaded {shards}")
    return shards
