"""A pipeline's second stage synchronizes its own device, and then pulls from the first.

`synchronize_device` waits only for the current context (L7).
"""

import npusim


@npusim.kernel(duration=50e-6)
def stage(hidden: npusim.InOut, bias):
    hidden += bias


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    rt.enable_peer_access(1)
    first = rt.default_stream
    with await rt.to_device([1, 2, 3], "int32", name="hidden") as hidden:
        first.launch(stage, hidden, 10)

        rt.set_device(1)
        async with (
            rt.malloc(3, "int32", name="received") as received,
            rt.create_stream(name="second") as second,
        ):
            await rt.synchronize_device()
            second.memcpy(received, hidden)
            second.launch(stage, received, 100)
            await second.synchronize()
            await first.synchronize()
            return (await rt.read_now(received)).tolist()
