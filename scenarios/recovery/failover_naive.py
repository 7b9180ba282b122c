"""The sweep says `crash`: this switches to the spare device, and keeps the first one's stream.

`set_device` changes the thread's context, and moves nothing. The handler's first launch is refused
with 107003, which hides the failure that it was meant to handle. `failover` does it right.

    npusim run failover-naive --faults device-lost
    npusim sweep failover-naive
"""

import numpy as np

import npusim

SHARDS = np.arange(32, dtype="float32").reshape(4, 8)


@npusim.kernel(duration=100e-6)
def sum_of_squares(shard: npusim.In, total: npusim.Out):
    total[:] = shard @ shard


async def total_of(rt, stream, values):
    with (
        await rt.to_device(values, name="shard") as shard,
        rt.malloc(1, "float32", name="total") as total,
    ):
        stream.launch(sum_of_squares, shard, total)
        await stream.synchronize()
        return (await rt.read_now(total)).item()


async def main(rt: npusim.Runtime):
    device, totals = 0, []
    rt.set_device(device)
    stream = rt.create_stream()
    for values in SHARDS:
        try:
            totals.append(await total_of(rt, stream, values))
        except npusim.AclError as error:
            print(f"giving up device {device}: {error.code}")
            device += 1
            rt.set_device(device)  # The mistake: `stream` is still the old device's.
            totals.append(await total_of(rt, stream, values))
        print(f"device {device}: total {len(totals)} is {totals[-1]}")
    await stream.destroy()
    return totals
