"""A pool's block is sized in elements instead of bytes, and a kernel zeroes past the pool's end.

A reported bug. Hardware gives 507035, and says nothing of the block.
"""

import npusim

SHAPE = 16, 16


@npusim.kernel
def zero(tensor: npusim.Out):
    tensor[:] = 0


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with rt.malloc(4096, name="pool") as pool, rt.create_stream(name="compute") as stream:
        size = SHAPE[0] * SHAPE[1]
        block = rt.mark_allocated(pool[-size:])  # The pool lends from its end.
        mask = block.view("float32", SHAPE)
        stream.launch(zero, mask)
        await stream.synchronize()
        zeros = (await rt.read_now(mask) == 0).sum().item()
        rt.mark_freed(block)
    return zeros
