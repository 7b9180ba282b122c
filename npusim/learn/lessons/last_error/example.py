import npusim


@npusim.kernel(duration=50e-6)
def broken() -> None:
    raise npusim.Trap("bad address")


async def main(rt: npusim.Runtime) -> None:
    async def worker() -> None:
        rt.set_device(0)  # Each thread chooses its own device.
        async with rt.create_stream() as stream:
            stream.launch(broken)
            try:
                await stream.synchronize()
            except npusim.AclError:
                failed.set()
        await asked.wait()
        codes.append(rt.peek_last_error())
        codes.append(rt.get_last_error())
        codes.append(rt.peek_last_error())

    failed, asked = rt.signal(), rt.signal()
    thread = rt.spawn(worker)
    await failed.wait()
    codes = [rt.peek_last_error()]
    asked.set()
    await thread.join()
    print("main peeks, worker peeks, gets, peeks:", *map(int, codes))
