import npusim


@npusim.kernel(duration=3e-3, core="cube")
def multiply() -> None:
    pass


@npusim.kernel(duration=2e-3, core="vector")
def resize() -> None:
    pass


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        rt.create_stream(name="first") as first,
        rt.create_stream(name="second") as second,
    ):
        first.launch(multiply)
        second.launch(resize)
        await first.synchronize()
        await second.synchronize()
        print(f"modelled time: {rt.now * 1000:.0f} ms")
