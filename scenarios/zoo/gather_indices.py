"""A gather kernel reads its indices while another stream is still filling them.

A reported bug. Hardware gives 507035 once in thousands of runs, at a later synchronize.
"""

import npusim


@npusim.kernel(duration=20e-6)
def route(indices: npusim.Out):
    indices[:] = [3, 0, 2]


@npusim.kernel(duration=30e-6)
def gather(table: npusim.In, indices: npusim.In, rows: npusim.Out):
    rows[:] = table[indices]


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([10, 20, 30, 40], "int32", name="table") as table,
        rt.malloc(3, "int32", name="indices") as indices,
        rt.malloc(3, "int32", name="rows") as rows,
        rt.create_stream(name="router") as router,
        rt.create_stream(name="compute") as compute,
    ):
        router.launch(route, indices)
        compute.launch(gather, table, indices, rows)
        await rt.synchronize_device()
        return (await rt.read_now(rows)).tolist()
