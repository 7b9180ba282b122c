import npusim


@npusim.kernel(duration=100e-6)
def add_two(x: npusim.InOut) -> None:
    x += 2


@npusim.kernel(duration=50e-6)
def times_ten(x: npusim.InOut) -> None:
    x *= 10


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        await rt.to_device([1], name="x") as x,
        rt.create_stream() as stream,
    ):
        stream.launch(add_two, x)  # add_two<<<1, 1, 0, stream>>>
        rt.default_stream.launch(times_ten, x)  # times_ten<<<1, 1>>>
        print("x:", await rt.read_now(x))  # cudaMemcpy
        await rt.synchronize_device()
