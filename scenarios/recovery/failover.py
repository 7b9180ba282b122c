"""Fail over to the next device, and go on from the last result that reached the host.

Streams and buffers belong to their device, so one function makes them all, and it runs again on the
spare. Progress is kept on the host. A forced reset releases whatever is left on a device, and works
even on one that is lost.

    npusim run failover --faults device-lost
"""

import numpy as np

import npusim

SHARDS = np.arange(32, dtype="float32").reshape(4, 8)


@npusim.kernel(duration=100e-6)
def sum_of_squares(shard: npusim.In, total: npusim.Out):
    total[:] = shard @ shard


async def work_on(rt, device, totals):
    """Append the totals that are still missing."""
    rt.set_device(device)
    try:
        shard = rt.malloc(8, "float32", name="shard")
        total = rt.malloc(1, "float32", name="total")
        async with rt.create_stream() as stream:  # Drops its tasks if the block raises.
            for values in SHARDS[len(totals) :]:
                await rt.memcpy(shard, values)
                stream.launch(sum_of_squares, shard, total)
                await stream.synchronize()
                totals.append((await rt.read_now(total)).item())
                print(f"device {device}: total {len(totals)} is {totals[-1]}")
    finally:
        await rt.reset_device(device, force=True)


async def main(rt: npusim.Runtime):
    totals, failures = [], []
    for device in range(rt.device_count):
        try:
            await work_on(rt, device, totals)
            return totals
        except npusim.AclError as error:
            print(f"giving up device {device}: {error.code}")
            failures.append(error)
    raise ExceptionGroup("every device has failed", failures)
