import npusim


@npusim.kernel(duration=1e-3)
def work() -> None:
    pass


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        rt.create_event("ex", name="ready") as ready,
        rt.create_stream(name="first") as first,
        rt.create_stream(name="second") as second,
    ):
        first.launch(work)
        first.record(ready)
        first.launch(work)
        first.launch(work)
        second.wait(ready)
        second.launch(work)
        await second.synchronize()
        print(f"second is done (modelled): {rt.now * 1000:.0f} ms")
