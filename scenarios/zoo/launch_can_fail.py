"""Only the synchronize is guarded, but in stop mode a launch can return the error too.

The host learns of a failure at some time after it happens (F4), and from then on launches fail.
"""

import npusim


@npusim.kernel(duration=5e-6)
def validate(tokens: npusim.In, vocabulary):
    if tokens.max() >= vocabulary:
        raise npusim.Trap("unknown token")


@npusim.kernel
def shift(tokens: npusim.InOut):
    tokens += 1


async def answer(rt, request):
    async with (
        rt.create_context(0),
        await rt.to_device(request, "int32", name="tokens") as tokens,
    ):
        stream = rt.create_stream(failure_mode="stop")
        stream.launch(validate, tokens, 100)
        for _ in range(4):
            stream.launch(shift, tokens)
        try:
            await stream.synchronize()
        except npusim.AclError:
            return "rejected"
        else:
            return (await rt.read_now(tokens)).tolist()
        finally:
            await stream.destroy(force=True)


async def main(rt: npusim.Runtime):
    return [await answer(rt, request) for request in ([1, 2], [3, 999])]
