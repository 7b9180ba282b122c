"""Each worker locks the lower-numbered of its two shards first, so no ring of waits can close."""

import npusim

WORKERS = 3


@npusim.kernel(duration=5e-6)
def pass_on(mine: npusim.InOut, theirs: npusim.InOut, amount):
    mine -= amount
    theirs += amount


async def rebalance(rt, context, shards, locks, rank):
    rt.set_context(context)
    neighbour = (rank + 1) % WORKERS
    async with rt.create_stream() as stream:
        await rt.sleep(rank * 30e-6)
        first, second = sorted([rank, neighbour])
        async with locks[first], locks[second]:
            stream.launch(pass_on, shards[rank], shards[neighbour], rank + 1)
            await stream.synchronize()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    locks = [rt.lock() for _ in range(WORKERS)]
    with await rt.to_device([[10]] * WORKERS, "int32", name="shards") as shards:
        workers = [
            rt.spawn(rebalance, rt, rt.context, shards, locks, rank, name=f"rank {rank}")
            for rank in range(WORKERS)
        ]
        for worker in workers:
            await worker.join()
        return (await rt.read_now(shards)).ravel().tolist()
