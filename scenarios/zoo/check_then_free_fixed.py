"""A thread takes the entry out of the cache before it waits, so only one can free it."""

import npusim


@npusim.kernel(duration=20e-6)
def attend(keys: npusim.In, score: npusim.Out):
    score[:] = keys @ keys


async def evict(rt, context, stream, cache, after):
    rt.set_context(context)
    await rt.sleep(after)
    if (keys := cache.pop("session", None)) is not None:
        await stream.synchronize()
        rt.free(keys)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    cache = {"session": await rt.to_device([1, 2, 3], "int32", name="keys")}
    async with rt.malloc(1, "int32", name="score") as score, rt.create_stream() as stream:
        stream.launch(attend, cache["session"], score)
        hangup = rt.spawn(evict, rt, rt.context, stream, cache, 10e-6, name="hangup")
        expiry = rt.spawn(evict, rt, rt.context, stream, cache, 80e-6, name="expiry")
        await hangup.join()
        await expiry.join()
        return (await rt.read_now(score)).item()
