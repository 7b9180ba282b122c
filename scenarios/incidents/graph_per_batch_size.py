"""A server captures a graph for every batch size and layer, until the device has no stream left.

A reported bug. Each graph holds a stream, so hardware gives 207008 in the middle of warm-up.
The finding counts the streams by the line that holds them. `graph-per-batch-size-fixed` is the
cure.
"""

import contextlib

import npusim

LAYERS = 32
SIZES = range(1, 65)


@npusim.kernel(duration=20e-6)
def layer(hidden: npusim.InOut):
    hidden += 1


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc(max(SIZES), "int32", name="hidden") as hidden,
        rt.create_stream(name="compute") as compute,
        contextlib.AsyncExitStack() as kept,
    ):
        graphs = {size: [] for size in SIZES}
        for size in SIZES:
            for _ in range(LAYERS):
                with compute.capture() as graph:
                    compute.launch(layer, hidden[:size])
                graphs[size].append(await kept.enter_async_context(graph))

        batch = 3
        compute.memset(hidden, 0)
        for graph in graphs[batch]:
            graph.launch(compute)
        await compute.synchronize()
        result = (await rt.read_now(hidden[:batch])).tolist()
    print(f"after {LAYERS} layers: {result}")
    return result
