"""Each thread has its own event, so it waits for its own download."""

import npusim


@npusim.kernel(duration=40e-6)
def count_from(row: npusim.Out, start):
    row[:] = range(start, start + row.size)


async def request(rt, context, done, start):
    rt.set_context(context)
    await rt.sleep(start * 4e-6)
    async with (
        rt.malloc(3, "int32", name="row") as row,
        rt.malloc_host(3, "int32", name="reply") as reply,
        rt.create_stream() as stream,
    ):
        stream.launch(count_from, row, start)
        stream.memcpy(reply, row)
        stream.record(done)
        await rt.sleep(5e-6)  # Writes the reply's header.
        await done.synchronize()
        return reply.read().tolist()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    with rt.create_event("ex", name="done") as done, rt.create_event("ex") as also_done:
        first = rt.spawn(request, rt, rt.context, done, 0, name="first")
        second = rt.spawn(request, rt, rt.context, also_done, 10, name="second")
        return [await first.join(), await second.join()]
