import npusim


@npusim.kernel(duration=300e-6)
def slow_add(x: npusim.InOut) -> None:
    x += 2


@npusim.kernel(duration=100e-6)
def quick_times(x: npusim.InOut) -> None:
    x *= 10


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        await rt.to_device([1], name="x") as x,
        rt.create_stream() as stream,
    ):
        stream.launch(slow_add, x)
        stream.launch(quick_times, x)
        await stream.synchronize()
        print("x:", await rt.read_now(x))
