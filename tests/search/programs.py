"""Programs that pass under the nominal schedule, each with a bug that one sort of choice shows."""

import npusim


@npusim.kernel(duration=50e-6)
def work():
    pass


@npusim.kernel(duration=80e-6)
def longer_work():
    pass


async def correct(rt):
    rt.set_device(0)
    lock, order = rt.lock(), []

    async def add(name):
        async with lock:
            order.append(name)

    for thread in [rt.spawn(add, "a"), rt.spawn(add, "b")]:
        await thread.join()
    assert sorted(order) == ["a", "b"]


async def thread_turns(rt):
    order = []

    async def add(name):
        await rt.checkpoint()
        order.append(name)

    for thread in [rt.spawn(add, "a", name="a"), rt.spawn(add, "b", name="b")]:
        await thread.join()
    assert order == ["a", "b"]


async def overtaken(rt):
    """Whether the short task is still running when the longer one has finished."""
    one, other = rt.create_stream(name="short"), rt.create_stream(name="long")
    one.launch(work)
    other.launch(longer_work)
    await other.synchronize()
    late = not await one.query()
    await one.synchronize()
    return late


async def task_durations(rt):
    rt.set_device(0)
    assert not await overtaken(rt)


async def two_late_tasks(rt):
    rt.set_device(0)
    first, second = await overtaken(rt), await overtaken(rt)
    assert not (first and second)


async def callback_delays(rt):
    rt.set_device(0)
    one, other, done = rt.create_stream(), rt.create_stream(), []
    one.host_func(done.append, 1)
    other.launch(work)
    await other.synchronize()
    called = bool(done)
    await one.synchronize()
    assert called


async def early_notice(rt):
    """It expects to hear of a failure only when it synchronizes."""
    rt.set_device(0)
    stream = rt.create_stream(failure_mode="stop")
    rt.inject(npusim.Fault("trap", kernel="work"))
    stream.launch(work)
    await rt.sleep(1e-3)
    stream.launch(longer_work)
    try:
        await stream.synchronize()
    except npusim.AclError:
        return


RARE_TRAP = npusim.Fault("trap", kernel="work", probability=0.05)


async def unhandled_fault(rt):
    rt.set_device(0)
    rt.default_stream.launch(work)
    await rt.default_stream.synchronize()


async def always_fails(rt):
    await correct(rt)
    raise ValueError("always")


@npusim.kernel
def fill(x: npusim.Out):
    x[:] = 1


async def two_writers(rt, wait_for_flag):
    """Two threads write one buffer. Only a plain flag, which npusim can't see, may order them."""
    rt.set_device(0)
    x, flag = rt.malloc_host(4), []

    async def first():
        await rt.checkpoint()
        x.write([1] * 4)
        flag.append(True)

    async def second():
        await rt.checkpoint()
        while wait_for_flag and not flag:
            await rt.sleep(1e-5)
        x.write([2] * 4)

    for thread in [rt.spawn(first), rt.spawn(second)]:
        await thread.join()
    rt.free(x)
