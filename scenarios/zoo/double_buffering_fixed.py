"""Events go both ways: the kernel waits for its slot to fill, and the copy for it to drain."""

import npusim


@npusim.kernel(duration=40e-6)
def add(batch: npusim.In, total: npusim.InOut):
    total += batch


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    filled = [rt.create_event("ex", name=f"filled {slot}") for slot in range(2)]
    drained = [rt.create_event("ex", name=f"drained {slot}") for slot in range(2)]
    async with (
        rt.malloc_host((4, 2), "int32", name="batches") as batches,
        rt.malloc((2, 2), "int32", name="slots") as slots,
        await rt.to_device([0, 0], "int32", name="total") as total,
        rt.create_stream(name="upload") as upload,
        rt.create_stream(name="compute") as compute,
    ):
        batches.write([[1, 2], [10, 20], [100, 200], [1000, 2000]])
        for number in range(4):
            slot = number % 2
            upload.wait(drained[slot])  # Waits for nothing in a slot's first round.
            upload.memcpy(slots[slot], batches[number])
            upload.record(filled[slot])
            compute.wait(filled[slot])
            compute.launch(add, slots[slot], total)
            compute.record(drained[slot])
        await compute.synchronize()
        result = (await rt.read_now(total)).tolist()
    for event in filled + drained:
        event.destroy()
    return result
