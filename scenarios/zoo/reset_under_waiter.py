"""One consumer resets a "sync" event that a second consumer may not have reached yet.

The event is a flag (V5). If the second stream is late, it finds the flag down and waits for ever.
"""

import npusim


@npusim.kernel(duration=40e-6)
def embed(hidden: npusim.Out):
    hidden[:] = [1, 2, 3]


@npusim.kernel(duration=25e-6)
def warm_up(head: npusim.Out):
    head[:] = 10


@npusim.kernel
def project(hidden: npusim.In, head: npusim.InOut):
    head *= hidden


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc(3, "int32", name="hidden") as hidden,
        await rt.to_device([[2, 2, 2], [0, 0, 0]], "int32", name="heads") as heads,
        rt.create_event("sync", name="ready") as ready,
        rt.create_stream(name="trunk") as trunk,
        rt.create_stream(name="left") as left,
        rt.create_stream(name="right") as right,
    ):
        trunk.launch(embed, hidden)
        trunk.record(ready)
        right.launch(warm_up, heads[1])
        right.wait(ready)
        right.launch(project, hidden, heads[1])
        left.wait(ready)
        left.launch(project, hidden, heads[0])
        left.reset(ready)  # For the next batch.
        await rt.synchronize_device()
        return (await rt.read_now(heads)).tolist()
