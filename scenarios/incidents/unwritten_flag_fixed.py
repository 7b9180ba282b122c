"""The sender writes the flag behind its data, and the spinning kernel goes on.

The write is on another stream than the kernel: behind the kernel, it would never run.
"""

import npusim


@npusim.kernel(duration=50e-6, core="cube", spin_until=lambda flag, inbox, total: flag[0] == 1)
def reduce_when_ready(flag: npusim.In, inbox: npusim.In, total: npusim.Out):
    total[:] = inbox.sum()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([0], "uint64", name="flag") as flag,
        await rt.to_device([1, 2, 3, 4], "int32", name="outbox") as outbox,
        rt.malloc(4, "int32", name="inbox") as inbox,
        rt.malloc(1, "int32", name="total") as total,
        rt.create_stream(name="sender") as sender,
        rt.create_stream(name="receiver") as receiver,
    ):
        receiver.launch(reduce_when_ready, flag, inbox, total)
        sender.memcpy(inbox, outbox)
        sender.write_value(flag, 1)
        await sender.synchronize()
        await receiver.synchronize()
        result = (await rt.read_now(total)).item()
    print(f"total {result}")
    return result
