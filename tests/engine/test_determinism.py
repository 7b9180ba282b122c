"""A schedule fixes a run, and different schedules really differ."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import npusim
from tests.engine.common import busy, code_of, nop, open_stream, result, workers

SEEDS = range(30)


async def two_threads(rt):
    order = []
    for thread in [rt.spawn(order.append, name) for name in "ab"]:
        await thread.join()
    return "".join(order)


async def three_kernels(rt):
    stream = open_stream(rt)
    for _ in range(3):
        stream.launch(busy, 1e-3)
    await stream.synchronize()


async def launch_after_failure(rt):
    """Whether a launch, well after a failure in stop mode, is refused."""
    stream = open_stream(rt, failure_mode="stop")
    stream.launch(nop)
    await rt.sleep(1)
    try:
        stream.launch(nop)
    except npusim.AclError:
        return True
    await code_of(stream.synchronize())
    return False


def durations(outcome):
    return [task.time_ns - task.start_ns for task in outcome.log.filter("task")]


@pytest.mark.parametrize("seed", [None, 0, 1, 2**100])
def test_the_same_seed_gives_the_same_log(seed):
    fault = npusim.Fault("trap", probability=0.3, times="always")
    first, second = (npusim.run(workers, seed=seed, faults=fault) for _ in range(2))
    assert len(first.log) > 50
    assert first.log == second.log
    assert (first.value, first.time, first.replay) == (second.value, second.time, second.replay)


def test_the_log_is_the_same_in_other_processes_under_any_hash_seed():
    program = (
        "import npusim; from tests.engine.common import workers\n"
        "fault = npusim.Fault('trap', probability=0.3, times='always')\n"
        "for seed in None, 5: print(npusim.run(workers, seed=seed, faults=fault).log)"
    )
    fault = npusim.Fault("trap", probability=0.3, times="always")
    here = "".join(f"{npusim.run(workers, seed=seed, faults=fault).log}\n" for seed in (None, 5))
    for hash_seed in ("1", "31337"):
        there = subprocess.check_output(
            [sys.executable, "-c", program],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert there == here


def test_a_run_neither_uses_nor_moves_the_global_random_generator():
    before = random.getstate()
    first = npusim.run(workers, seed=3)
    assert random.getstate() == before
    random.random()
    assert npusim.run(workers, seed=3).log == first.log


def test_a_fault_that_never_fires_changes_nothing():
    async def main(rt):
        stream = open_stream(rt, failure_mode="stop")
        for accepted in range(50):
            try:
                stream.launch(nop)
            except npusim.AclError:
                return accepted
        pytest.fail("no launch was refused")

    trap = npusim.Fault("trap", noticed="at_once")
    idle = npusim.Fault("call_error", call="aclrtLaunchKernel", code=207001, nth=99)
    assert result(main, faults=trap) == result(main, faults=[trap, idle])


def test_sets_of_handles_have_one_order():
    async def main(rt):
        rt.set_device(0)
        streams = {rt.create_stream() for _ in range(20)}
        buffers = {rt.malloc(64) for _ in range(20)}
        return [stream.id for stream in streams], [buffer.address for buffer in buffers]

    assert result(main) == result(main)


def test_with_no_seed_threads_start_in_order_and_kernels_take_their_declared_time():
    assert result(two_threads) == "ab"
    assert durations(npusim.run(three_kernels)) == [1_000_000] * 3


def test_seeds_vary_the_order_of_threads():
    assert {result(two_threads, seed=seed) for seed in SEEDS} == {"ab", "ba"}
    assert len({result(workers, seed=seed) for seed in range(10)}) > 5


def test_seeds_vary_durations_between_half_and_twice_the_declared_time():
    seen = [ns for seed in SEEDS for ns in durations(npusim.run(three_kernels, seed=seed))]
    assert 500_000 <= min(seen) < 700_000
    assert 1_600_000 < max(seen) <= 2_000_000


def test_seeds_vary_when_the_host_learns_of_a_failure():
    trap = npusim.Fault("trap")
    assert result(launch_after_failure, faults=trap) is False
    assert {result(launch_after_failure, faults=trap, seed=s) for s in SEEDS} == {False, True}


@pytest.mark.parametrize("seed", range(5))
def test_no_seed_makes_time_run_backwards_or_a_sleep_short(seed):
    async def main(rt):
        await workers(rt)
        start = rt.now
        await rt.sleep(0.5)
        return rt.now - start

    outcome = npusim.run(main, seed=seed)
    times = [record.time_ns for record in outcome.log]
    assert times == sorted(times)
    assert outcome.value >= 0.5 - 1e-12


def test_a_map_makes_one_thread_late():
    assert result(two_threads, schedule={("thread 2", "turn", 0): 100_000}) == "ba"


def test_a_map_changes_one_duration():
    outcome = npusim.run(three_kernels, schedule={("stream 0.1", "duration", 1): 7})
    assert durations(outcome) == [1_000_000, 7, 1_000_000]


def test_a_map_says_when_a_failure_is_noticed():
    schedule = {("stream 0.1", "notice", 0): 0}
    assert result(launch_after_failure, faults=npusim.Fault("trap"), schedule=schedule) is True


def test_a_map_says_whether_a_probabilistic_fault_fires():
    async def main(rt):
        stream = open_stream(rt)
        for _ in range(3):
            stream.launch(nop)
        await code_of(stream.synchronize())

    fault = npusim.Fault("trap", probability=1e-9)
    outcome = npusim.run(main, faults=fault, schedule={("fault 1", "chance", 2): 1})
    assert [fired.task for fired in outcome.faults_fired] == [3]


@pytest.mark.parametrize("schedule", [{}, {("thread 99", "turn", 0): 5}])
def test_a_map_that_departs_from_nothing_gives_the_nominal_run(schedule):
    # The last record holds the token, which holds the map.
    assert npusim.run(workers, schedule=schedule).log[:-1] == npusim.run(workers).log[:-1]


def test_a_schedule_may_be_a_seed():
    assert npusim.run(workers, schedule=4).log == npusim.run(workers, seed=4).log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed must be at least 0"),
        ({"seed": 1.5}, "seed must be a whole number"),
        ({"seed": True}, "seed must be a whole number"),
        ({"seed": 1, "schedule": 2}, "a seed or a schedule, not both"),
        ({"schedule": {"thread 1": 3}}, r"\(actor, choice, ordinal\)"),
        ({"schedule": {("thread 1", "trun", 0): 3}}, "did you mean 'turn'"),
        ({"schedule": {("thread 1", "turn", -1): 3}}, "ordinal must be at least 0"),
        ({"schedule": {("thread 1", "turn", 0): -1}}, "value must be at least 0"),
        ({"sead": 1}, "did you mean 'seed'"),
        ({"devices": 0}, "devices must be at least 1"),
        ({"max_polls": 0}, "max_polls must be at least 1"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        npusim.run(two_threads, **options)


def test_another_stream_may_come_between_two_tasks_that_take_no_time():
    orders = set()

    @npusim.kernel(duration=0)
    def note(log, what):
        log.append(what)

    async def main(rt):
        rt.set_device(0)
        one, other, go, log = rt.create_stream(), rt.create_stream(), rt.create_event("ex"), []
        one.launch(npusim.kernel(duration=1e-3)(lambda: None))
        one.record(go)
        other.wait(go)
        for stream, what in ((one, "a"), (one, "c"), (other, "b")):
            stream.launch(note, log, what)
        await rt.reset_device(0)
        orders.add("".join(log))

    for seed in range(20):
        npusim.run(main, seed=seed, logger=False).check()
    assert "abc" in orders
    npusim.explore(main, strategy="exhaustive").check()
    assert orders == {"abc", "acb", "bac"}
