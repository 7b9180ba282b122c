"""The record is queued before the long run of launches, so the stream drains as it fills."""

import npusim

STEPS = 1800


@npusim.kernel(duration=2e-6)
def step(position: npusim.InOut):
    position += 1


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc(1, "int32", name="position") as position,
        rt.create_event("sync", name="cleared") as cleared,
        rt.create_stream(name="setup") as setup,
        rt.create_stream(name="decode") as decode,
    ):
        setup.memset(position, 0)
        setup.record(cleared)
        decode.wait(cleared)
        for _ in range(STEPS):
            decode.launch(step, position)
        await decode.synchronize()
        return (await rt.read_now(position)).item()
