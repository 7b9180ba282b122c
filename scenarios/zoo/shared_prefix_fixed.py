"""A shared block goes back to the pool only when its last sequence ends."""

import npusim


@npusim.kernel
def attend(block: npusim.In, score: npusim.InOut):
    score += block.sum()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc((3, 4), "uint8", name="pool") as pool,
        await rt.to_device([[0], [0]], "uint64", name="scores") as scores,
        rt.create_stream(name="compute") as stream,
    ):
        blocks = [rt.mark_allocated(pool[row]) for row in range(3)]
        for row, block in enumerate(blocks):
            stream.memset(block, row + 1)
        sequences = {0: [0, 1], 1: [0, 2]}  # Both begin with block 0.
        for number, rows in sequences.items():
            for row in rows:
                stream.launch(attend, blocks[row], scores[number])
        await stream.synchronize()
        while sequences:
            _, rows = sequences.popitem()
            for row in rows:
                if not any(row in others for others in sequences.values()):
                    rt.mark_freed(blocks[row])
        return (await rt.read_now(scores)).ravel().tolist()
