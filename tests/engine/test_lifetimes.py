"""When a run ends, and what a full stream does to a thread that can't be suspended."""

import pytest

import npusim
from tests.engine.common import busy, kinds, nop, only, open_stream, result, sites


@pytest.fixture
def shallow(tmp_path):
    path = tmp_path / "shallow.toml"
    path.write_text("stream_depth = 4")
    return path


def test_threads_outlive_main():
    seen = []

    async def late(rt, depth):
        await rt.sleep(5)
        seen.append(depth)
        if depth:
            rt.spawn(late, rt, depth - 1)

    async def main(rt):
        rt.spawn(late, rt, 1)
        return "main's value"

    outcome = npusim.run(main)
    assert (outcome.ok, outcome.value, seen) == (True, "main's value", [1, 0])
    assert outcome.time == pytest.approx(10, abs=1e-3)


def test_a_daemon_is_dropped_with_the_last_other_thread():
    ticks = []

    async def tick(rt):
        try:
            while True:
                await rt.sleep(1)
                ticks.append(round(rt.now))
        finally:
            ticks.append("dropped")

    async def main(rt):
        rt.spawn(tick, rt, daemon=True)
        rt.spawn(rt.sleep, 2.5)

    assert npusim.run(main).ok
    assert ticks == [1, 2, "dropped"]


def test_a_blocked_or_unstarted_daemon_is_no_deadlock():
    started = []

    async def main(rt):
        rt.spawn(rt.signal().wait, daemon=True)
        await rt.sleep(1)
        rt.spawn(started.append, True, daemon=True)

    assert npusim.run(main).ok
    assert started == []


def test_a_daemons_exception_ends_the_run():
    async def main(rt):
        rt.spawn(lambda: 1 / 0, daemon=True)
        await rt.sleep(1)

    assert isinstance(npusim.run(main).error, ZeroDivisionError)


def test_the_device_finishes_its_work_after_the_last_thread():
    outcome = npusim.run(lambda rt: open_stream(rt).launch(busy, 3))
    assert outcome.value.state == "done"
    assert outcome.time == pytest.approx(3, abs=1e-3)


def test_threads_switch_only_at_an_await():
    async def count(rt, order, name):
        for _ in range(3):
            order.append(name)
            rt.set_device(0)
            order.append(name)
            await rt.checkpoint()

    async def main(rt):
        order = []
        for thread in [rt.spawn(count, rt, order, name) for name in "ab"]:
            await thread.join()
        return order

    for seed in range(10):
        order = result(main, seed=seed)
        assert order[::2] == order[1::2]


def test_a_thousand_threads():
    async def main(rt):
        threads = [rt.spawn(abs, -n) for n in range(1_000)]
        return sum([await thread.join() for thread in threads])

    assert result(main, seed=1) == sum(range(1_000))


def test_a_launch_on_a_full_stream_takes_until_there_is_room(shallow):
    async def main(rt):
        stream, times = open_stream(rt), []
        for _ in range(7):
            stream.launch(busy, 1)
            times.append(round(rt.now))
        await stream.synchronize()
        return times

    outcome = npusim.run(main, profile=shallow)
    assert outcome.value == [0, 0, 0, 0, 1, 2, 3]
    assert "stream_full" not in kinds(outcome)


def test_a_full_stream_that_only_another_thread_can_empty_takes_the_task(shallow):
    async def main(rt):
        stream = open_stream(rt)
        stream.host_func(int)
        tasks = [stream.launch(nop) for _ in range(10)]
        await stream.synchronize()
        return {task.state for task in tasks}

    outcome = npusim.run(main, profile=shallow)
    assert only(outcome, "stream_full").severity == "warning"
    assert (outcome.ok, outcome.value) == (True, {"done"})


def test_a_full_stream_that_nobody_can_empty_is_a_deadlock(shallow):
    async def main(rt):
        stream = open_stream(rt)
        stream.wait(rt.create_event("sync"))
        while True:
            stream.launch(nop)

    thread, stream = sites(only(npusim.run(main, profile=shallow), "deadlock"))
    assert thread[0] == "stream.launch(nop)"
    assert "full with 4 unfinished tasks" in thread[1]
    assert "no record queued" in stream[1]
