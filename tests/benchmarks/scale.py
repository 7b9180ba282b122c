"""The cost of one task, with every check on, as the streams, tasks and slices multiply."""

import npusim
from tests.benchmarks.measure import Figure, best_times
from tests.benchmarks.throughput import on_npusim

FEW, MANY, TASKS = 4, 1_983, 60_000  # the default stream is the 1,984th


@npusim.kernel
def fill(data: npusim.Out):
    pass


def on_streams(count, shape):
    async def main(rt, tasks):
        rt.set_device(0)
        streams = [rt.create_stream() for _ in range(count)]
        buffers = [rt.malloc(64) for _ in streams]
        event = rt.create_event("ex")
        streams[0].record(event)
        queued = 0
        while queued < tasks:
            for stream, buffer in zip(streams, buffers, strict=True):
                if shape == "chained by events":
                    stream.wait(event)
                stream.launch(fill, buffers[0] if shape == "chained by events" else buffer)
                if shape == "chained by events":
                    stream.record(event)
            queued += count * (3 if shape == "chained by events" else 1)
            if shape == "all synchronized":
                await rt.synchronize_device()
        await rt.reset_device(0)

    return lambda: on_npusim(TASKS, main)


def on_slices(count):
    async def main(rt, tasks):
        rt.set_device(0)
        streams = [rt.create_stream() for _ in range(FEW)]
        data = rt.malloc((count, 16), "float32")
        for index in range(tasks):
            row = index * 7_919 % count  # in no order, and always from the same stream
            streams[row % FEW].launch(fill, data[row])
        await rt.reset_device(0)

    return lambda: on_npusim(100_000, main)


def figures():
    for shape in ("independent", "chained by events", "all synchronized"):
        few, many = best_times(on_streams(FEW, shape), on_streams(MANY, shape), rounds=3)
        detail = f"{many / TASKS * 1e6:.1f} us against {few / TASKS * 1e6:.1f} us"
        yield Figure(f"a task, 1,984 streams against 4: {shape}", many / few, detail, at_most=2)

    few, many = best_times(on_slices(FEW), on_slices(100_000), rounds=2)
    detail = f"{many * 10:.1f} us against {few * 10:.1f} us"
    yield Figure("a task, 100,000 slices of a buffer against 4", many / few, detail, at_most=2)

    few, many = best_times(lambda: on_npusim(20_000), lambda: on_npusim(1_000_000), rounds=2)
    detail = f"{many:.1f} us against {few * 50:.1f} us"
    yield Figure("a task, a million of them against 20,000", many / few / 50, detail, at_most=2)
