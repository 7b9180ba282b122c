"""A stream waits for a progress counter to equal 1, and hangs if it has already moved on to 2.

A value wait looks at the word only once its stream has reached it (S10).
"""

import npusim


@npusim.kernel(duration=30e-6)
def layer(output: npusim.Out, number):
    output[:] = number


@npusim.kernel(duration=35e-6)
def clear(total: npusim.Out):
    total[:] = 0


@npusim.kernel
def add(output: npusim.In, total: npusim.InOut):
    total += output.sum()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc((2, 4), "int32", name="outputs") as outputs,
        rt.malloc(1, "int32", name="total") as total,
        await rt.to_device([0], "uint64", name="progress") as progress,
        rt.create_stream(name="model") as model,
        rt.create_stream(name="probe") as probe,
    ):
        probe.launch(clear, total)
        probe.wait_value(progress, 1, "eq")
        probe.launch(add, outputs[0], total)
        for number in (1, 2):
            model.launch(layer, outputs[number - 1], number)
            model.write_value(progress, number)
        await rt.synchronize_device()
        return (await rt.read_now(total)).item()
