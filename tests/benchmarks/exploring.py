"""Exploration: its rate against SimPy, and on two jobs against one."""

import time

import simpy

import npusim
from tests.benchmarks.measure import Figure, best_times
from tests.benchmarks.throughput import CALL_NS, KERNEL_NS, RECORD_NS

ROUNDS, SCHEDULES = 10, 500


@npusim.kernel(duration=KERNEL_NS / 1e9)
def produce(data: npusim.Out):
    data[:] = 0


@npusim.kernel(duration=KERNEL_NS / 1e9)
def consume(data: npusim.In):
    pass


async def pipeline(rt):
    """Forty tasks: ten rounds of a kernel, a record, a wait and a kernel, on two streams."""
    rt.set_device(0)
    first, second, ready = rt.create_stream(), rt.create_stream(), rt.create_event("ex")
    data = rt.malloc((ROUNDS, 16), "float32")
    for index in range(ROUNDS):
        row = data[index]
        first.launch(produce, row)
        first.record(ready)
        second.wait(ready)
        second.launch(consume, row)
    await rt.synchronize_device()
    await rt.reset_device(0)


def pipeline_on_simpy():
    env = simpy.Environment()
    first, second = simpy.Store(env), simpy.Store(env)

    def stream(queue):
        while True:
            kind, argument = yield queue.get()
            if kind == "wait":
                yield argument
            else:
                yield env.timeout(KERNEL_NS if kind == "kernel" else RECORD_NS)
                argument()

    def host():
        for _ in range(ROUNDS):
            ready = env.event()
            for queue, task in (
                (first, ("kernel", int)),
                (first, ("record", ready.succeed)),
                (second, ("wait", ready)),
                (second, ("kernel", int)),
            ):
                yield env.timeout(CALL_NS)
                yield queue.put(task)

    for process in (stream(first), stream(second), host()):
        env.process(process)
    env.run()


def explore(schedules, **options):
    result = npusim.explore(pipeline, schedules=schedules, **options)
    assert result.ok
    assert result.runs == schedules


def figures():
    ours, theirs = best_times(
        lambda: explore(SCHEDULES), lambda: [pipeline_on_simpy() for _ in range(SCHEDULES)]
    )
    yield Figure(
        "a 40-task scenario explored, all checks: rate against SimPy",
        theirs / ours,
        f"{SCHEDULES / ours:,.0f} against {SCHEDULES / theirs:,.0f} runs a second",
        at_least=1.25,
    )
    many = 16 * SCHEDULES
    one, two = best_times(
        lambda: explore(many), lambda: explore(many, jobs=2), rounds=2, clock=time.perf_counter
    )
    yield Figure(
        f"{many:,} schedules: two jobs against one",
        one / two,
        f"{two:.1f} s against {one:.1f} s, starting the workers included",
        at_least=1.7,
    )
