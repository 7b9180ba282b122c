"""A host function synchronizes its own stream, which is waiting for that host function."""

import npusim


@npusim.kernel(duration=30e-6)
def halve(loss: npusim.InOut):
    loss /= 2


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    history = []

    async def log_loss():
        await stream.synchronize()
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
