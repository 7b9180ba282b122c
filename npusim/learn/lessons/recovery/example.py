import npusim


@npusim.kernel(duration=500e-6)
def predict(weights: npusim.In) -> None:
    pass


async def main(rt: npusim.Runtime) -> None:
    rt.set_device(0)
    rt.inject(npusim.Fault("uce", buffer="weights"))
    async with (
        await rt.to_device([1, 2], name="weights") as weights,
        rt.create_stream() as stream,
    ):
        try:
            stream.launch(predict, weights)
            await stream.synchronize()
        except npusim.AclError as error:
            fault = rt.error_verbose(0)
            print(int(error.code), fault.type, "repair:", fault.try_repair)
            await rt.abort_device(0)
            await rt.repair(0)
        now = (await rt.read_now(weights)).tolist()
        other = "junk" if any(now) else "zeros"
        print("weights:", "as before" if now == [1, 2] else other)
