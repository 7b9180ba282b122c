"""Events recorded on either side of a kernel time it on the device.

This is hardware run H10. A launch returns at once, so a clock on the host would time only the
queueing. The times here come from npusim's model, and say nothing of real hardware's speed.
"""

import npusim


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=3.0)
def long_inc(counter: npusim.InOut):
    counter += 1


async def time_kernel(rt, stream, kernel, counter, origin):
    with rt.create_event() as start, rt.create_event() as end:
        stream.record(start)
        stream.launch(kernel, counter)
        stream.record(end)
        await stream.synchronize()  # both records must have completed
        began, ended = start.elapsed_since(origin), end.elapsed_since(origin)
        elapsed = end.elapsed_since(start)
    print(
        f"{kernel.name}: from {began * 1e3:.3f} ms to {ended * 1e3:.3f} ms, "
        f"so {elapsed * 1e3:.3f} ms (modelled)"
    )
    return {"start": began, "end": ended, "elapsed": elapsed}


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream()
    counter = await rt.to_device([0], "int32", name="counter")
    origin = rt.create_event(name="origin")
    stream.record(origin)

    short = await time_kernel(rt, stream, inc, counter, origin)
    long = await time_kernel(rt, stream, long_inc, counter, origin)

    origin.destroy()
    rt.free(counter)
    await stream.destroy()
    await rt.reset_device(0)
    return {"short": short, "long": long}
