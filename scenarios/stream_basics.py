"""Kernels on the default stream and on a created one, then 3,000 in a row.

This is hardware run H7. The two streams are not ordered with each other, so the program
synchronizes one before it uses the other. A stream holds 1,792 unfinished tasks: beyond that, a
launch just waits for room.
"""

import npusim


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


async def count(rt, stream, counter, times):
    for _ in range(times):
        stream.launch(inc, counter)
    await stream.synchronize()  # a copy waits for no stream, so this must come first
    return (await rt.read_now(counter)).item()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream()
    counter = await rt.to_device([0], "int32", name="counter")

    first = await count(rt, rt.default_stream, counter, 1)
    print("after one kernel on the default stream:", first)
    second = await count(rt, stream, counter, 1)
    print("after one on a created stream:", second)
    third = await count(rt, stream, counter, 3000)
    print("after 3,000 more:", third)
    complete = await stream.query()
    print("the stream is complete:", complete)

    rt.free(counter)
    await stream.destroy()
    await rt.reset_device(0)
    return {"counters": [first, second, third], "complete": complete}
