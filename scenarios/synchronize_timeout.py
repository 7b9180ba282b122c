"""A synchronize that times out gives up waiting, but the kernel keeps running.

This is hardware run H9. After 507046 the kernel still uses its memory, so the program waits again
before it reads or frees the counter.
"""

import npusim


@npusim.kernel(duration=3.0)
def long_inc(counter: npusim.InOut):
    counter += 1


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream()
    counter = await rt.to_device([0], "int32", name="counter")

    stream.launch(long_inc, counter)
    code = npusim.Code.SUCCESS
    try:
        await stream.synchronize(timeout=1.0)
    except npusim.AclError as error:
        code = error.code
    print(f"at {rt.now:.1f} s (modelled), synchronize with a timeout: {code}")

    await stream.synchronize()
    value = (await rt.read_now(counter)).item()
    print(f"at {rt.now:.1f} s (modelled), the kernel has finished: counter {value}")

    rt.free(counter)
    await stream.destroy()
    await rt.reset_device(0)
    return {"synchronize": code}
