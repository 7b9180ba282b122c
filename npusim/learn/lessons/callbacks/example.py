import npusim


@npusim.kernel(duration=100e-6)
def work() -> None:
    pass


async def main(rt: npusim.Runtime) -> None:
    async def serve() -> None:
        while not stop.is_set():
            await rt.process_report(timeout=0.001)

    def note() -> None:
        order.append(f"callback on {rt.thread.name}")

    rt.set_device(0)
    order: list[str] = []
    stop = rt.signal()
    reporter = rt.spawn(serve, name="reporter")
    async with rt.create_stream() as stream:
        stream.subscribe(reporter)
        stream.launch(work)
        stream.callback(note)
        order.append("queued")
        await stream.synchronize()
        order.append("synchronized")
        stop.set()
        await reporter.join()
        stream.unsubscribe(reporter)
    print("order:", ", ".join(order))
