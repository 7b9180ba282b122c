"""A caching allocator lends a freed block to another stream while the first is still using it.

Taking a block back with tasks still queued is safe only if its next user is on the same stream.
"""

import npusim


@npusim.kernel(duration=20e-6)
def fill(scratch: npusim.Out, value):
    scratch[:] = value


@npusim.kernel(duration=20e-6)
def add_up(scratch: npusim.In, total: npusim.Out):
    total[:] = scratch.sum()


class Allocator:
    def __init__(self, rt, pool):
        self.rt, self.pool = rt, pool
        self.cached = [(row, None) for row in range(pool.shape[0])]

    def allocate(self, stream):
        row, _last_stream = self.cached.pop()
        return row, self.rt.mark_allocated(self.pool[row])

    def free(self, row, block, stream):
        self.rt.mark_freed(block)
        self.cached.append((row, stream))


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc((2, 16), "int32", name="pool") as pool,
        rt.malloc((3, 1), "int32", name="totals") as totals,
        rt.create_stream(name="prefill") as prefill,
        rt.create_stream(name="decode") as decode,
    ):
        allocator = Allocator(rt, pool)
        for number, stream in enumerate([prefill, prefill, decode]):
            row, scratch = allocator.allocate(stream)
            stream.launch(fill, scratch, number + 1)
            stream.launch(add_up, scratch, totals[number])
            allocator.free(row, scratch, stream)
        await rt.synchronize_device()
        return (await rt.read_now(totals)).ravel().tolist()
