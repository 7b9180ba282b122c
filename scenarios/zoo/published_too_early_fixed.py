"""The lazily loaded table is published, in a plain dictionary, only once it is filled."""

import numpy as np

import npusim


@npusim.kernel(duration=30e-6)
def build(table: npusim.Out):
    table[:] = np.arange(table.size) ** 2


async def look_up(rt, context, cache, lock, index):
    rt.set_context(context)
    await rt.sleep(index * 20e-6)
    if "table" not in cache:
        async with lock:
            if "table" not in cache:
                table = rt.malloc(8, "int32", name="table")
                rt.default_stream.launch(build, table)
                await rt.default_stream.synchronize()
                cache["table"] = table
    return (await rt.read_now(cache["table"]))[index].item()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    cache, lock = {}, rt.lock()
    threads = [rt.spawn(look_up, rt, rt.context, cache, lock, index) for index in (2, 6)]
    squares = [await thread.join() for thread in threads]
    rt.free(cache["table"])
    return squares
