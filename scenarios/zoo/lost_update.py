"""Two workers add to a total across a synchronize, so one can overwrite the other's update.

The workers' kernels differ in length, which usually keeps their updates apart.
"""

import numpy as np

import npusim


@npusim.kernel(duration=lambda tokens, count: tokens.size * 20e-6)
def count_tokens(tokens: npusim.In, count: npusim.Out):
    count[:] = np.count_nonzero(tokens)


async def work(rt, context, batch, stats):
    rt.set_context(context)
    async with (
        await rt.to_device(batch, "int32", name="tokens") as tokens,
        rt.malloc(1, "int32", name="count") as count,
        rt.create_stream() as stream,
    ):
        stream.launch(count_tokens, tokens, count)
        await stream.synchronize()
        stats["tokens"] += (await rt.read_now(count)).item()  # Reads the total, then waits.


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    stats = {"tokens": 0}
    batches = [7, 0], [4, 9, 0, 2]
    workers = [rt.spawn(work, rt, rt.context, batch, stats) for batch in batches]
    for worker in workers:
        await worker.join()
    assert stats["tokens"] == 4, f"counted {stats['tokens']} of 4 tokens"
    return stats["tokens"]
