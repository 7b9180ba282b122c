"""Races among more streams and threads than a clock's small part holds.

The oracle is the transitive closure of the log's edges, which uses no clock.
"""

import random

import pytest

import npusim

BUFFERS = 40


@npusim.kernel(duration=3e-6)
def fill(data: npusim.Out):
    data[:] = 1


@npusim.kernel(duration=1e-6)
def idle():
    pass


async def main(rt, seed, streams, threads, writes):
    choose = random.Random(seed).randrange
    rt.set_device(0)
    lanes = [rt.create_stream() for _ in range(streams)]
    events = [rt.create_event("ex") for _ in range(6)]
    for event in events:
        lanes[0].record(event)
    buffers = [rt.malloc(4) for _ in range(BUFFERS)]

    async def work(steps):
        rt.set_device(0)
        for _ in range(steps):
            stream = lanes[index := choose(streams)]
            stream.wait(events[choose(len(events))])
            stream.launch(idle)
            if writes and not choose(3):
                write, buffer = writes.pop()
                write(stream, fill, buffers[buffer])
            stream.record(events[choose(len(events))])
            match choose(30):
                case 0:  # a later stream may take its slot
                    lanes[index] = rt.create_stream()
                    await stream.destroy()
                case 1:
                    await events[choose(len(events))].synchronize()
                case 2 | 3 | 4:
                    await rt.checkpoint()

    for _ in range(3):
        for thread in [rt.spawn(work, 100 // threads) for _ in range(threads)]:
            await thread.join()
    await rt.synchronize_device()


def write_at(line):
    """Findings are told apart by their lines."""
    source = "\n" * (line - 1) + "lambda stream, *args: stream.launch(*args)"
    return eval(compile(source, "generated.py", "eval"))


def pasts(log):
    """For each record, a bit for every record that it is ordered after."""
    past, last = {}, {}
    for record in log:
        is_task = record.event == "task"
        actor = (record.device, record.stream) if is_task else record.thread
        before = [*record.after, last.get(actor, 0), record.call if is_task else 0]
        past[record.seq], last[actor] = 0, record.seq
        for seq in filter(None, before):
            past[record.seq] |= past[seq] | 1 << seq
    return past


@pytest.mark.parametrize(("streams", "threads"), [(25, 1), (25, 25), (60, 4), (200, 50)])
@pytest.mark.parametrize("seed", range(3))
def test_two_writes_race_just_when_no_path_in_the_log_joins_them(streams, threads, seed):
    lines = list(range(2, 2 + 2 * BUFFERS))
    random.Random(seed).shuffle(lines)
    writes = [(write_at(line), line // 2 - 1) for line in lines]
    outcome = npusim.run(main, seed, streams, threads, writes, logger=False)
    assert outcome.error is None

    past, first, racing, ordered = pasts(outcome.log), {}, set(), set()
    for task in outcome.log.filter("task", name="fill"):
        if (earlier := first.setdefault(task.line // 2, task)) is not task:
            (ordered if past[task.seq] >> earlier.seq & 1 else racing).add(task.line // 2)
    assert racing
    assert ordered
    races = [finding for finding in outcome.findings if finding.kind == "race"]
    assert {race.sites[0].line // 2 for race in races} == racing


@pytest.mark.parametrize("streams", [19, 20, 21, 45])
def test_a_synchronize_covers_the_very_last_task_of_every_stream(streams):
    async def hand_over(rt):
        rt.set_device(0)
        work = [(rt.create_stream(), rt.malloc(4)) for _ in range(streams)]
        for stream, buffer in work:
            stream.launch(fill, buffer)
        await rt.synchronize_device()
        other = rt.create_stream()
        for _, buffer in work:
            other.launch(fill, buffer)
        await rt.synchronize_device()
        await rt.reset_device(0)

    assert npusim.run(hand_over, logger=False).findings == []
