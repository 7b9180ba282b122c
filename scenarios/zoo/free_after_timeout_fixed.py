"""A request that runs out of time waits for its kernel before it frees the buffer."""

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
            await stream.synchronize()
        else:
            reply = (await rt.read_now(scores)).tolist()
        rt.free(scores)
    return reply
