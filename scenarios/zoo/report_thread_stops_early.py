"""The report thread is told to stop when the last callback is queued, not when it has run.

It is usually inside `process_report` by then, and serves the callback on its way out. If it isn't,
nobody does, and the stream hangs (C5).
"""

import npusim


@npusim.kernel(duration=30e-6)
def double(values: npusim.InOut):
    values *= 2


async def serve(rt, state):
    while not state["done"]:
        await rt.process_report(1e-3)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    state, replies = {"done": False}, []
    async with (
        await rt.to_device([1, 2, 3], "int32", name="values") as values,
        rt.malloc_host(3, "int32", name="result") as result,
        rt.create_stream(name="compute") as stream,
    ):
        reporter = rt.spawn(serve, rt, state, name="reporter")
        stream.subscribe(reporter)
        stream.launch(double, values)
        stream.memcpy(result, values)
        stream.callback(lambda: replies.append(result.read().tolist()))
        await rt.sleep(20e-6)  # Closes the listening socket.
        state["done"] = True
        await stream.synchronize()
        await reporter.join()
        stream.unsubscribe(reporter)
    return replies
