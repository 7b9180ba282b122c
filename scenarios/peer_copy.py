"""A value travels from one device to another, and from there to the host.

This is hardware run H11. Peer access is enabled one direction at a time, each from the device that
is current.
"""

import npusim

DEVICES = 2


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    rt.enable_peer_access(1)
    source = await rt.to_device([103], "int32", name="source")
    print("written to device 0: 103")

    rt.set_device(1)
    rt.enable_peer_access(0)
    target = rt.malloc(1, "int32", name="target")
    await rt.memcpy(target, source)
    value = (await rt.read_now(target)).item()
    print("read from device 1:", value)

    rt.free(source)
    rt.free(target)
    await rt.reset_device(1)
    await rt.reset_device(0)
    return {"value": value}
