import npusim


@npusim.kernel(duration=50e-6)
def decode() -> None:
    raise npusim.Trap("bad header")


@npusim.kernel(duration=50e-6)
def embed() -> None:
    pass


@npusim.kernel(duration=50e-6, core="cube")
def rank() -> None:
    raise npusim.Trap("bad index")


async def main(rt: npusim.Runtime) -> None:
    def listen(info: npusim.ExceptionInfo) -> None:
        heard.append(info.kernel)

    rt.set_device(0)
    heard: list[str | None] = []
    rt.on_exception(listen)
    async with rt.create_stream() as stream:
        for kernel in (decode, embed, rank):
            stream.launch(kernel)
        try:
            await stream.synchronize()
        except npusim.AclError as error:
            print("the synchronize raised:", error.code)
    print("the callback heard of:", heard)
    print("the device's own fault:", rt.error_verbose(0).type)
