import npusim


@npusim.kernel(duration=50e-6)
def broken() -> None:
    raise npusim.Trap("bad address")


async def main(rt: npusim.Runtime) -> None:
    def publish(mode: str) -> None:
        published.append(mode)

    rt.set_device(0)
    published: list[str] = []
    for mode in ("continue", "stop"):
        try:
            stream = rt.create_stream(failure_mode=mode, name=mode)
            async with stream:
                stream.launch(broken)
                stream.host_func(publish, mode)
                await stream.synchronize()
        except npusim.AclError as error:
            print(f"{mode} mode raises {error.code:d}")
    print("published in:", published)
