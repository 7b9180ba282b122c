"""The caching allocator makes a block's next stream wait for its last one."""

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
        row, last_stream = self.cached.pop()
        if last_stream not in (None, stream):
            with self.rt.create_event() as released:
                last_stream.record(released)
                stream.wait(released)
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
