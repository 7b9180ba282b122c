"""A host function runs in stream order, with no report thread to set up.

This is hardware run H2. The runtime calls it on a thread of its own and holds the stream until it
returns, so it has always run by the time that the synchronize does.
"""

import npusim


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream()
    counter = await rt.to_device([0], "int32", name="counter")
    order = []

    def say(what):
        print(f"{what} (on thread `{rt.thread.name}`)")
        order.append(what)

    stream.launch(inc, counter)
    stream.host_func(say, "the host function runs")
    await stream.synchronize()
    say("the synchronize has returned")

    rt.free(counter)
    await stream.destroy()
    await rt.reset_device(0)
    return {"order": order}
