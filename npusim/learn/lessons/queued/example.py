import npusim


@npusim.kernel(duration=100e-6)
def double(x: npusim.InOut) -> None:
    x *= 2


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        await rt.to_device([1, 2, 3], name="x") as x,
        rt.create_stream() as stream,
    ):
        stream.launch(double, x)
        print("first read:", await rt.read_now(x))
        await stream.synchronize()
        print("second read:", await rt.read_now(x))
