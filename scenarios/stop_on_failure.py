"""A kernel traps in stop mode: the exception callback, the failed synchronize, the error queries.

This is hardware run H3. Queueing succeeds, since it only queues. The trap stops the context, so
the callback behind it never runs, and the error reaches the program at the synchronize. The
counter shows that the work before the trap was done. What `double` was to write is never read.
"""

import npusim


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=50e-6)
def double(counter: npusim.In, doubled: npusim.Out):
    doubled[:] = counter * 2


async def main(rt: npusim.Runtime):
    seen = {}

    def show(what, value):
        print(f"{what}: {value}")
        seen[what] = value

    def on_exception(info):
        where = f"task {info.task_id}, stream {info.stream_id}, thread {info.thread_id}"
        what = f"kernel {info.kernel}, {where}, device {info.device_id}, {info.code}"
        show("exception callback", what)

    rt.set_device(0)
    stream = rt.create_stream(failure_mode="stop")
    numbers = await rt.to_device([0, 0], "int32", name="numbers")
    done = rt.signal()
    reporter = rt.spawn(serve_reports, rt, rt.context, done, name="reporter")
    stream.subscribe(reporter)
    rt.on_exception(on_exception)
    # Without "at_sync", the host might learn of the trap in time to refuse the last callback.
    rt.inject(npusim.Fault("trap", kernel="double", noticed="at_sync"))

    stream.callback(show, "callback before the trap", "runs on the report thread")
    stream.launch(inc, numbers[:1])
    stream.launch(double, numbers[:1], numbers[1:])
    show("last task id", rt.last_task_id())
    stream.callback(show, "callback after the trap", "never runs")
    try:
        await stream.synchronize()
    except npusim.AclError as error:
        show("synchronize", error.code)

    show("verbose query", rt.error_verbose(0).type)
    show("peek", rt.peek_last_error())
    show("get", rt.get_last_error())
    show("peek again", rt.peek_last_error())
    show("recent message", rt.recent_error_message())
    show("counter", (await rt.read_now(numbers[:1])).item())

    done.set()
    await reporter.join()
    stream.unsubscribe(reporter)
    rt.free(numbers)
    await stream.destroy(force=True)
    await rt.reset_device(0, force=True)
    return seen


async def serve_reports(rt, context, done):
    rt.set_context(context)
    while not done.is_set():
        await rt.process_report(0.1)
