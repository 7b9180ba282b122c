"""Two streams write the halves of one buffer, and an inclusive end makes the halves overlap."""

import npusim

HALF = 3


@npusim.kernel(duration=20e-6)
def label(part: npusim.Out, expert):
    part[:] = expert


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc(2 * HALF, "int32", name="experts") as experts,
        rt.create_stream(name="low") as low,
        rt.create_stream(name="high") as high,
    ):
        for number, stream in enumerate([low, high]):
            start = number * HALF
            stream.launch(label, experts[start : start + HALF + 1], number)
        await rt.synchronize_device()
        return (await rt.read_now(experts)).tolist()
