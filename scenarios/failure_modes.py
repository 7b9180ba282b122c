"""The same failing work in both failure modes: later kernels run by default, but not in stop mode.

This is hardware run H4. Either way the synchronize returns 507035. Only the counter tells whether
the kernel behind the trap ran. Reading it after a kernel was skipped earns a `tainted_read`
warning, which is expected here.
"""

import npusim


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=50e-6)
def trap():
    raise npusim.Trap("this kernel always fails")


async def inc_trap_inc(rt, stream, counter):
    stream.memset(counter, 0)
    stream.launch(inc, counter)
    stream.launch(trap)
    try:
        stream.launch(inc, counter)
    except npusim.AclError as error:
        # In stop mode, news of the trap may reach the host before this launch, or after it.
        print("  launch:", error.code)

    code = npusim.Code.SUCCESS
    try:
        await stream.synchronize()
    except npusim.AclError as error:
        code = error.code
    value = (await rt.read_now(counter)).item()
    print("  synchronize:", code)
    print("  counter:", value)
    return {"synchronize": code, "counter": value}


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stream = rt.create_stream()
    counter = rt.malloc(1, "int32", name="counter")

    print("continue on failure (the default):")
    continued = await inc_trap_inc(rt, stream, counter)

    print("stop on failure:")
    stream.set_failure_mode("stop")
    stopped = await inc_trap_inc(rt, stream, counter)

    rt.free(counter)
    await stream.destroy(force=True)
    await rt.reset_device(0, force=True)
    return {"continue": continued, "stop": stopped}
