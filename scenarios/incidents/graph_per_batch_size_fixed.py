"""The server pads each batch to one of a few sizes, and captures graphs for those alone.

Seven sizes of 32 layers hold 224 of the device's 1,984 streams.
"""

import contextlib

import npusim

LAYERS = 32
SIZES = (1, 2, 4, 8, 16, 32, 64)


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
        for graph in graphs[min(size for size in SIZES if size >= batch)]:
            graph.launch(compute)
        await compute.synchronize()
        result = (await rt.read_now(hidden[:batch])).tolist()
    print(f"after {LAYERS} layers: {result}")
    return result
