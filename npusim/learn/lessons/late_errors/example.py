import npusim


@npusim.kernel(duration=50e-6)
def broken() -> None:
    raise npusim.Trap("bad address")


@npusim.kernel(duration=50e-6)
def fine() -> None:
    pass


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    async with rt.create_stream() as stream:
        try:
            step = "launch broken"
            stream.launch(broken)
            step = "launch fine"
            stream.launch(fine)
            step = "synchronize"
            await stream.synchronize()
            print("raised at: no step")
        except npusim.AclError as error:
            print("raised at:", step)
            print("code:", error.code)
        await stream.synchronize()
        print("a second synchronize succeeds")
