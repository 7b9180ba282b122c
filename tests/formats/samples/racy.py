"""Fails under some schedules only, and mishandles some faults."""

import npusim


@npusim.kernel(duration=1e-6)
def nothing():
    pass


async def main(rt):
    rt.set_device(0)
    async with rt.create_stream() as stream:
        stream.launch(nothing)
        await rt.sleep(1e-5)
        assert await stream.query()
