"""A callback should collect the squares of each batch as they arrive, but the program hangs.

Make it finish. Each result must still be read in a callback, however long a callback takes.
"""

import numpy as np

import npusim

BATCHES = np.array([[1, 2], [3, 4], [5, 6]])


@npusim.kernel(duration=100e-6)
def square(x: npusim.In, y: npusim.Out) -> None:
    y[:] = x * x


async def main(rt: npusim.Runtime, batches: np.ndarray = BATCHES) -> object:
    async def serve() -> None:
        while not stop.is_set():
            await rt.process_report(timeout=0.1)

    rt.set_device(0)
    result, stop = [], rt.signal()
    reporter = rt.spawn(serve, name="reporter")
    async with (
        await rt.to_device(batches, name="x") as x,
        rt.malloc(x[0].shape, x.dtype, name="y") as y,
        rt.malloc_host(y.shape, y.dtype, name="arrived") as arrived,
        rt.create_stream() as stream,
    ):
        stream.subscribe(reporter)
        for i in range(len(batches)):
            stream.launch(square, x[i], y)
            stream.memcpy(arrived, y)
            stream.callback(lambda: result.append(arrived.read()))
        stop.set()
        await reporter.join()
        await stream.synchronize()
        stream.unsubscribe(reporter)
    print(*result)
    return result
