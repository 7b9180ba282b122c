"""Results are collected as two streams finish, and taken to be in the order of submission.

Streams are unordered among themselves (S1). The first batch is smaller, so it usually wins.
"""

import npusim


@npusim.kernel(duration=lambda batch, total: batch.size * 20e-6)
def add_up(batch: npusim.In, total: npusim.Out):
    total[:] = batch.sum()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    results = {}

    def collect(number):
        results[len(results)] = sums[number].read().item()

    async with (
        await rt.to_device([1, 2, 3, 4, 5, 6], "int32", name="data") as data,
        rt.malloc((2, 1), "int32", name="totals") as totals,
        rt.malloc_host((2, 1), "int32", name="sums") as sums,
        rt.create_stream(name="first") as first,
        rt.create_stream(name="second") as second,
    ):
        for number, (stream, batch) in enumerate([(first, data[:2]), (second, data[2:])]):
            stream.launch(add_up, batch, totals[number])
            stream.memcpy(sums[number], totals[number])
            stream.host_func(collect, number)
        await rt.synchronize_device()
    assert results == {0: 3, 1: 18}, f"the replies are mixed up: {results}"
    return [results[0], results[1]]
