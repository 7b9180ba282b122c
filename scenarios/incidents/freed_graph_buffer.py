"""A buffer is freed when the capture is over, though the graph still has its address.

A reported bug. Hardware gives 507011 at the synchronize after the launch. The finding names
where the address was captured, freed and replayed. `freed-graph-buffer-fixed` is the cure.
"""

import npusim


@npusim.kernel(duration=50e-6)
def square(x: npusim.In, out: npusim.Out):
    out[:] = x * x


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], "int32", name="x") as x,
        rt.create_stream(name="compute") as compute,
    ):
        squares = rt.malloc(3, "int32", name="squares")
        with compute.capture() as graph:
            compute.launch(square, x, squares)
            compute.memcpy(x, squares)
        rt.free(squares)
        async with graph:
            graph.launch(compute)
            await compute.synchronize()
        result = (await rt.read_now(x)).tolist()
    print(f"squares: {result}")
    return result
