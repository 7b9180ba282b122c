"""A producer raises its flag when the download is queued, not when it is done."""

import npusim


@npusim.kernel(duration=50e-6)
def sample(tokens: npusim.Out):
    tokens[:] = [5, 8, 13]


async def produce(rt, context, reply, state):
    rt.set_context(context)
    async with rt.malloc(3, "int32", name="tokens") as tokens, rt.create_stream() as stream:
        stream.launch(sample, tokens)
        stream.memcpy(reply, tokens)
        state["ready"] = True
        await stream.synchronize()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    state = {"ready": False}
    with rt.malloc_host(3, "int32", name="reply") as reply:
        producer = rt.spawn(produce, rt, rt.context, reply, state, name="producer")
        while not state["ready"]:
            await rt.sleep(20e-6)
        tokens = reply.read().tolist()
        await producer.join()
    return tokens
