"""A stream is filled behind a wait that only a later call of the same thread would release.

A reported bug. A stream holds 1,792 tasks (S12), so on hardware submission 1,793 never returns, and
there is no error.
"""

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
        decode.wait(cleared)
        for _ in range(STEPS):
            decode.launch(step, position)
        setup.record(cleared)
        await decode.synchronize()
        return (await rt.read_now(position)).item()
