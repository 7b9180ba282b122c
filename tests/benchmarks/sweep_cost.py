"""A sweep of a program that recovers from failures, against as many plain runs of it."""

import npusim
from tests.benchmarks.measure import Figure, best_times

BATCHES = 10
ATTEMPTS = 3


@npusim.kernel(duration=50e-6)
def scale(x: npusim.InOut, factor: float):
    x *= factor


async def one_batch(rt, batch):
    async with rt.create_stream(failure_mode="stop") as stream:
        with rt.malloc(256, "float32") as x, rt.malloc_host(256, "float32") as host:
            host.write([batch] * 256)
            try:
                stream.memcpy(x, host)
                stream.launch(scale, x, 2.0)
                stream.launch(scale, x, 3.0)
                stream.memcpy(host, x)
            finally:
                await stream.synchronize()
            return float(host.read()[0])


async def retrying(rt):
    """Resets the device after any failure, and does the batch again."""
    results = []
    for batch in range(BATCHES):
        for _ in range(ATTEMPTS):
            try:
                rt.set_device(0)
                results.append(await one_batch(rt, batch))
                break
            except npusim.AclError:
                await rt.reset_device(0, force=True)
    await rt.reset_device(0, force=True)
    return results


async def with_a_dead_handler(rt):
    """A sweep has to watch for this `except` block in every run."""
    try:
        return await retrying(rt)
    except KeyError:
        return None


def figure(what, program, at_most):
    swept = npusim.sweep(program)
    recovered = sum(verdict.verdict == "recovered" for verdict in swept.verdicts)
    assert recovered > 0.9 * swept.runs, "runs that end early would flatter the sweep"

    def plain_runs():
        for _ in range(swept.runs):
            npusim.run(program, logger=False)

    sweep_time, plain_time = best_times(lambda: npusim.sweep(program), plain_runs)
    detail = f"{swept.runs} runs: {sweep_time:.2f} s against {plain_time:.2f} s"
    return Figure(what, sweep_time / plain_time, detail, at_most=at_most)


def figures():
    yield figure("a sweep: time against as many plain runs", retrying, 1.3)
    yield figure("  with an `except` block that no fault reaches", with_a_dead_handler, 1.3)
