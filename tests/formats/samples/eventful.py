"""Makes every sort of record, and a finding."""

import npusim


@npusim.kernel(duration=1e-5)
def fill(out: npusim.Out):
    out[:] = 1


async def main(rt):
    rt.set_device(0)
    stream, other = rt.create_stream(name="compute"), rt.create_stream()
    numbers, event = rt.malloc(4, "int32", name="numbers"), rt.create_event()
    with stream.capture() as graph:
        stream.launch(fill, numbers)
    graph.launch(stream)
    stream.record(event)
    other.wait(event)
    other.host_func(print, "filled")
    await other.synchronize()
    rt.inject(npusim.Fault("trap", kernel="fill", noticed="at_sync"))
    stream.launch(fill, numbers)
    try:
        await stream.synchronize()
    except npusim.AclError:
        rt.peek_last_error()
    await rt.sleep(1e-6)
    stream.launch(fill, numbers)
    raise ValueError("it gives up")
