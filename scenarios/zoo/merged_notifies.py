"""A producer records one notify for each chunk, but records don't add up when the consumer lags.

A notify is one bit (S11). Two records before a wait release one wait, and the last never ends.
"""

import npusim

CHUNKS = 3


@npusim.kernel(duration=40e-6)
def decode(chunk: npusim.Out, number):
    chunk[:] = number + 1


@npusim.kernel(duration=25e-6)
def add(chunk: npusim.In, total: npusim.InOut):
    total += chunk.sum()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    notifies = [rt.create_notify(name="decoded")]
    async with (
        rt.malloc((CHUNKS, 4), "int32", name="chunks") as chunks,
        await rt.to_device([0], "int32", name="total") as total,
        rt.create_stream(name="producer") as producer,
        rt.create_stream(name="consumer") as consumer,
    ):
        for number in range(CHUNKS):
            decoded = notifies[number % len(notifies)]
            producer.launch(decode, chunks[number], number)
            producer.record(decoded)
            consumer.wait(decoded)
            consumer.launch(add, chunks[number], total)
        await consumer.synchronize()
        result = (await rt.read_now(total)).item()
    for notify in notifies:
        notify.destroy()
    return result
