"""The helper hands its event over alive, and the caller destroys it."""

import npusim


@npusim.kernel(duration=50e-6)
def negate(values: npusim.InOut):
    values *= -1


def submit(rt, stream, values):
    stream.launch(negate, values)
    done = rt.create_event(name="done")
    stream.record(done)
    return done


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], "int32", name="values") as values,
        rt.create_stream(name="compute") as stream,
    ):
        done = submit(rt, stream, values)
        await done.synchronize()
        done.destroy()
        return (await rt.read_now(values)).tolist()
