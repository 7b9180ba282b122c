"""The graph's temporary buffer lives as long as the graph does.

A graph keeps addresses, and owns none of the memory behind them.
"""

import npusim


@npusim.kernel(duration=50e-6)
def square(x: npusim.In, out: npusim.Out):
    out[:] = x * x


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], "int32", name="x") as x,
        rt.malloc(3, "int32", name="squares") as squares,
        rt.create_stream(name="compute") as compute,
    ):
        with compute.capture() as graph:
            compute.launch(square, x, squares)
            compute.memcpy(x, squares)
        async with graph:
            graph.launch(compute)
            await compute.synchronize()
        result = (await rt.read_now(x)).tolist()
    print(f"squares: {result}")
    return result
