import npusim


@npusim.kernel(duration=40e-6)
def earlier_work() -> None:
    pass


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with (
        rt.malloc_host(1, "int64", name="staging") as staging,
        await rt.to_device([0], "int64", name="x") as x,
        rt.create_stream() as stream,
    ):
        stream.launch(earlier_work)
        staging.write(1)
        stream.memcpy(x, staging)
        staging.write(2)
        await stream.synchronize()
        print("on the device:", await rt.read_now(x))
