"""A block goes back to its pool after the forward pass, though the backward pass needs it.

The memory is still there, so hardware says nothing until the pool lends it again.
"""

import npusim


@npusim.kernel
def forward(x: npusim.In, activations: npusim.Out):
    activations[:] = x * x


@npusim.kernel
def backward(activations: npusim.In, x: npusim.InOut):
    x -= activations


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc(64, "int32", name="pool") as pool,
        await rt.to_device([1, 2, 3], "int32", name="x") as x,
        rt.create_stream(name="compute") as stream,
    ):
        activations = rt.mark_allocated(pool[:3])
        stream.launch(forward, x, activations)
        rt.mark_freed(activations)
        stream.launch(backward, activations, x)
        await stream.synchronize()
        return (await rt.read_now(x)).tolist()
