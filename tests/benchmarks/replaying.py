"""A graph's replay against the calls that it stands for, in real time."""

import functools

import npusim
from tests.benchmarks.measure import Figure, best_times

TASKS = 200
LAUNCHES = 100


@npusim.kernel(duration=5e-6)
def step(x: npusim.InOut):
    x += 1


async def program(rt, is_captured):
    rt.set_device(0)
    stream, x = rt.create_stream(), await rt.to_device([0], "int32")

    def queue():
        for _ in range(TASKS):
            stream.launch(step, x)

    if is_captured:
        with stream.capture() as graph:
            queue()
        queue = functools.partial(graph.launch, stream)
    for _ in range(LAUNCHES):
        queue()
        await stream.synchronize()
    assert (await rt.read_now(x)).item() == TASKS * LAUNCHES
    await rt.reset_device(0)


def play(is_captured):
    npusim.run(program, is_captured, logger=False).check()


def figures():
    replayed, called = best_times(lambda: play(True), lambda: play(False))
    each = 1e6 / (TASKS * LAUNCHES)
    yield Figure(
        f"replaying {TASKS} kernels, every check on: time against launching each",
        replayed / called,
        f"{replayed * each:.1f} µs a task against {called * each:.1f} µs",
    )
