"""A worker finds no job and then goes to sleep, and misses a job that arrives in between.

The submitter wakes only a worker that has said it is asleep.
"""

import npusim


@npusim.kernel
def scale(values: npusim.InOut, factor):
    values *= factor


async def work(rt, context, values, jobs, state):
    rt.set_context(context)
    async with rt.create_stream() as stream:
        if not jobs:
            await stream.synchronize()  # Drains the stream before it rests.
            state["alarm"] = rt.signal()
            await state["alarm"].wait()
        stream.launch(scale, values, jobs.pop())
        await stream.synchronize()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    jobs, state = [], {"alarm": None}
    with await rt.to_device([1, 2, 3], "int32", name="values") as values:
        worker = rt.spawn(work, rt, rt.context, values, jobs, state, name="worker")
        await rt.sleep(50e-6)  # A request arrives.
        jobs.append(3)
        if state["alarm"] is not None:
            state["alarm"].set()
        await worker.join()
        return (await rt.read_now(values)).tolist()
