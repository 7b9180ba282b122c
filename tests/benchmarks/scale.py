"""Time and memory, with every check on, as streams, buffers, threads and devices multiply."""

import tracemalloc

import npusim
from tests.benchmarks.measure import Figure, best_times
from tests.benchmarks.throughput import on_npusim

MOST_STREAMS = 1_983  # the default stream is the 1,984th
ROUNDS = 10


@npusim.kernel
def fill(data: npusim.Out):
    pass


async def independent_streams(rt, count):
    rt.set_device(0)
    work = [(rt.create_stream(), rt.malloc(64)) for _ in range(count)]
    for _ in range(ROUNDS):
        for stream, buffer in work:
            stream.launch(fill, buffer)
        await rt.synchronize_device()
    await rt.reset_device(0)


async def streams_chained_by_events(rt, count):
    rt.set_device(0)
    streams, event = [rt.create_stream() for _ in range(count)], rt.create_event("ex")
    buffer = rt.malloc(64)
    streams[0].record(event)
    for stream in streams * ROUNDS:
        stream.wait(event)
        stream.launch(fill, buffer)
        stream.record(event)
    await rt.reset_device(0)


async def buffers(rt, count):
    rt.set_device(0)
    stream, made = rt.create_stream(), [rt.malloc(64) for _ in range(count)]
    for buffer in made:
        stream.launch(fill, buffer)
    await stream.synchronize()
    for buffer in made:
        rt.free(buffer)
    await rt.reset_device(0)


async def _worker(rt, device):
    rt.set_device(device)
    async with rt.create_stream() as stream:
        with rt.malloc(64) as buffer:
            for _ in range(ROUNDS):
                stream.launch(fill, buffer)
                await stream.synchronize()


async def threads(rt, count):
    for thread in [rt.spawn(_worker, rt, 0) for _ in range(count)]:
        await thread.join()


async def devices(rt, count):
    for device in range(count):
        await _worker(rt, device)


async def slices_of_one_buffer(rt, count):
    rt.set_device(0)
    streams, data = [rt.create_stream() for _ in range(4)], rt.malloc((count, 16), "float32")
    for index in range(count):
        row = index * 7_919 % count  # in no order
        streams[row % 4].launch(fill, data[row])
    await rt.reset_device(0)


GROWING = {
    independent_streams: MOST_STREAMS,
    streams_chained_by_events: MOST_STREAMS,
    buffers: 30_000,
    threads: 1_000,
    devices: 1_000,
    slices_of_one_buffer: 100_000,
}


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def figures():
    for program, most in GROWING.items():

        def work(count, program=program):
            return lambda: on_npusim(count, program, devices=count if program is devices else 2)

        what = f"ten times the {program.__name__.replace('_', ' ')}, to {most:,}"
        few, many = work(most // 10), work(most)
        tens, large = best_times(lambda few=few: [few() for _ in range(10)], many, rounds=3)
        detail = f"{large:.2f} s against {tens / 10:.3f} s"
        yield Figure(f"{what}: time", 10 * large / tens, detail, at_most=12)
        small, big = peak_megabytes(few), peak_megabytes(many)
        detail = f"{big:.1f} MB against {small:.1f} MB"
        yield Figure(f"{what}: memory", big / small, detail, at_most=12)
        if most == MOST_STREAMS:
            yield Figure(f"{what}: memory in all", big, "", at_most=100, unit=" MB")
