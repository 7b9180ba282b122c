"""The host function just reads: the tasks before it have finished, or it wouldn't be running."""

import npusim


@npusim.kernel(duration=30e-6)
def halve(loss: npusim.InOut):
    loss /= 2


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    history = []

    async def log_loss():
        history.append(latest.read().item())

    async with (
        await rt.to_device([8], "float32", name="loss") as loss,
        rt.malloc_host(1, "float32", name="latest") as latest,
        rt.create_stream(name="compute") as stream,
    ):
        for _ in range(3):
            stream.launch(halve, loss)
            stream.memcpy(latest, loss)
            stream.host_func(log_loss)
        await stream.synchronize()
    return history
