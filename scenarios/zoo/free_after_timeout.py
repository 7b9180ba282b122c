"""A request that runs out of time frees its buffer, though the kernel is still running.

A synchronize that times out stops nothing (S3). The deadline is generous, so it rarely matters.
"""

import npusim

DEADLINE = 180e-6


@npusim.kernel(duration=100e-6)
def rank(scores: npusim.InOut):
    scores.sort()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with rt.create_stream(name="compute") as stream:
        scores = await rt.to_device([3, 1, 2], "int32", name="scores")
        stream.launch(rank, scores)
        try:
            await stream.synchronize(timeout=DEADLINE)
        except npusim.AclError:
            reply = None
        else:
            reply = (await rt.read_now(scores)).tolist()
        rt.free(scores)
    return reply
