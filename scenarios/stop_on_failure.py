"""A kernel traps in stop mode: the exception callback, the failed synchronize, the error queries.

This is hardware run H3. Queueing succeeds, since it only queues. The trap stops the context, so
the callback behind it never runs, and the error reaches the program at the synchronize.
"""

import npusim


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=50e-6)
def double(counter: npusim.InOut):
    counter *= 2


async def serve_reports(rt, context, done):
    rt.set_context(context)
    while not done.is_set():
        await rt.process_report(0.1)


def on_exception(info):
    print(
        f"exception callback: kernel {info.kernel}, task {info.task_id}, stream {info.stream_id}, "
        f"thread {info.thread_id}, device {info.device_id}, {info.code}"
    )


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream(failure_mode="stop")
    counter = await rt.to_device([0], "int32", name="counter")
    done = rt.signal()
    reporter = rt.spawn(serve_reports, rt, rt.context, done, name="reporter")
    stream.subscribe(reporter)
    rt.on_exception(on_exception)
    rt.inject(npusim.Fault("trap", kernel="double", noticed="at_sync"))

    stream.callback(print, "callback before the trap: runs on the report thread")
    stream.launch(inc, counter)
    stream.launch(double, counter)
    print("last task id:", rt.last_task_id())
    stream.callback(print, "callback after the trap: never runs")
    try:
        await stream.synchronize()
    except npusim.AclError as error:
        print("synchronize:", error.code)

    print("verbose query:", rt.error_verbose(0).type)
    print("peek:", rt.peek_last_error())
    print("get:", rt.get_last_error())
    print("peek again:", rt.peek_last_error())
    print("recent message:", rt.recent_error_message())
    print("counter:", (await rt.read_now(counter))[0])

    done.set()
    await reporter.join()
    stream.unsubscribe(reporter)
    rt.free(counter)
    await stream.destroy(force=True)
    await rt.reset_device(0, force=True)
