"""A subscribed thread runs a stream's callbacks, in stream order, around a long kernel.

This is hardware run H1. The runtime has no thread for these callbacks: the program lends it one,
which loops on `process_report`. Each callback blocks the stream until it has returned.
"""

import npusim


@npusim.kernel(duration=3.0)
def long_inc(counter: npusim.InOut):
    counter += 1


async def serve_reports(rt, context, done):
    rt.set_context(context)  # a new thread has no context
    while not done.is_set():
        await rt.process_report(0.1)  # the timeout lets the loop see `done`


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream(failure_mode="stop")
    counter = await rt.to_device([0], "int32", name="counter")
    done = rt.signal()
    reporter = rt.spawn(serve_reports, rt, rt.context, done, name="reporter")
    stream.subscribe(reporter)
    callbacks = []

    async def show(user_data):
        # The stream is held meanwhile, so no kernel can be changing the counter.
        value = (await rt.read_now(counter)).item()
        print(f"callback on thread {rt.thread.name}: user data {user_data}, counter {value}")
        callbacks.append({"thread": rt.thread.name, "user_data": user_data, "counter": value})

    stream.callback(show, 520)
    stream.launch(long_inc, counter)
    for _ in range(5):
        stream.callback(show, 520)
    await stream.synchronize()
    value = (await rt.read_now(counter)).item()
    print("counter:", value)

    done.set()
    await reporter.join()
    stream.unsubscribe(reporter)
    rt.free(counter)
    await stream.destroy()
    await rt.reset_device(0)
    return {"callbacks": callbacks, "counter": value}
