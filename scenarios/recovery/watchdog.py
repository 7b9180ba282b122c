"""A watchdog thread aborts the device when a kernel hangs, and the job runs again.

Left alone, a hung kernel holds its stream until the operator timeout, 1,091 s by default. The
watchdog aborts the whole device, which also frees the streams that wait for the hung one. The
blocked synchronize then returns 107022, which the watchdog turns into a `TimeoutError`.

    npusim run watchdog --faults hang
"""

import contextlib

import numpy as np

import npusim

MATRIX = np.array([[1, 1], [1, 0]], "float32")
DEADLINE = 0.05  # Far above a healthy job's time, and far below the operator timeout.
ATTEMPTS = 3


@npusim.kernel(duration=2e-3, core="cube")
def matrix_power(matrix: npusim.In, power: npusim.Out, exponent: int):
    power[:] = np.linalg.matrix_power(matrix, exponent)


@contextlib.asynccontextmanager
async def watchdog(rt, device):
    """If the block outlasts the deadline, abort the device's tasks and raise `TimeoutError`."""
    done = rt.signal()

    async def watch():
        if late := not await done.wait(timeout=DEADLINE):
            print(f"watchdog: the job is late; aborting device {device}")
            await rt.abort_device(device)
        return late

    thread = rt.spawn(watch, name="watchdog")
    try:
        yield
    finally:
        done.set()
        # Only a synchronize that is under way hears of an abort, so ask the watchdog itself.
        if await thread.join():
            raise TimeoutError("the job was aborted")


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device(MATRIX, name="matrix") as matrix,
        rt.malloc((2, 2), "float32", name="power") as power,
        rt.malloc_host((2, 2), "float32", name="result") as result,
        rt.create_event("ex", name="computed") as computed,
        rt.create_stream(name="compute") as compute,
        rt.create_stream(name="download") as download,
    ):

        async def fibonacci(n):
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    async with watchdog(rt, 0):
                        compute.launch(matrix_power, matrix, power, n)
                        compute.record(computed)
                        download.wait(computed)
                        download.memcpy(result, power)
                        # Each stream keeps its own error, so ask both.
                        await compute.synchronize()
                        await download.synchronize()
                    break
                except TimeoutError:
                    if attempt == ATTEMPTS:
                        raise
                    print(f"attempt {attempt} was aborted; running the job again")
            return int(result.read()[0, 1])

        numbers = [await fibonacci(n) for n in (10, 20, 30)]
    print(f"Fibonacci numbers {numbers}, after {rt.now * 1e3:.0f} ms (modelled)")
    return numbers
