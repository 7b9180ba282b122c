"""An event joins the side branch back before its output is used."""

import npusim


@npusim.kernel(duration=30e-6)
def scale(x: npusim.In, y: npusim.Out, factor):
    y[:] = x * factor


@npusim.kernel
def multiply(gate: npusim.In, up: npusim.InOut):
    up *= gate


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], "int32", name="x") as x,
        rt.malloc(3, "int32", name="gate") as gate,
        rt.malloc(3, "int32", name="up") as up,
        rt.create_event(name="gated") as gated,
        rt.create_stream(name="trunk") as trunk,
        rt.create_stream(name="side") as side,
    ):
        side.launch(scale, x, gate, 2)
        side.record(gated)
        trunk.launch(scale, x, up, 3)
        trunk.wait(gated)
        trunk.launch(multiply, gate, up)
        await rt.synchronize_device()
        return (await rt.read_now(up)).tolist()
