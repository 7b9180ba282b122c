"""A non-blocking callback may not have run yet when the stream's synchronize returns.

The stream doesn't wait for it (C5). The kernel behind it usually gives it the time that it needs.
"""

import npusim


@npusim.kernel(duration=30e-6)
def train(weights: npusim.InOut):
    weights -= weights // 2


async def serve(rt, state):
    while not state["done"]:
        await rt.process_report(1e-3)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    state, logged = {"done": False}, []
    async with (
        await rt.to_device([8, 16], "int32", name="weights") as weights,
        rt.create_stream(name="compute") as stream,
    ):
        reporter = rt.spawn(serve, rt, state, name="reporter")
        stream.subscribe(reporter)
        for step in range(2):
            stream.callback(logged.append, step, block=False)
            stream.launch(train, weights)
        await stream.synchronize()
        assert logged == [0, 1], f"only steps {logged} were logged"
        state["done"] = True
        await reporter.join()
        stream.unsubscribe(reporter)
        return (await rt.read_now(weights)).tolist()
