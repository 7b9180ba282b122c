"""The launches are guarded with the synchronize, as either can return a stopped context's error."""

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
        try:
            stream.launch(validate, tokens, 100)
            for _ in range(4):
                stream.launch(shift, tokens)
            await stream.synchronize()
        except npusim.AclError:
            return "rejected"
        else:
            return (await rt.read_now(tokens)).tolist()
        finally:
            await stream.destroy(force=True)


async def main(rt: npusim.Runtime):
    return [await answer(rt, request) for request in ([1, 2], [3, 999])]
