"""How few runs the exhaustive search takes, what it must not miss, and when it admits a bound."""

import itertools
import math

import pytest

import npusim
from tests.model.interpreter import update

QUIET = ["race", "leak", "use_after_free", "uninitialized_read", "unchecked_error"]


def exhaust(main, *args, **options):
    return npusim.explore(main, *args, strategy="exhaustive", suppress=QUIET, **options)


def results(scenario):
    """All that the scenario can return."""
    found = set()

    async def main(rt):
        rt.set_device(0)
        found.add(await scenario(rt))

    report = exhaust(main)
    assert report.complete, report.summary
    return found


async def updates(rt, streams, tasks, shared):
    rt.set_device(0)
    x = await rt.to_device([1] * streams)
    for index in range(streams):
        stream = rt.create_stream()
        for _ in range(tasks):
            stream.launch(update, x if shared else x[index : index + 1], index)
    await rt.synchronize_device()


def test_independent_streams_have_one_ordering():
    report = exhaust(updates, 4, 5, False)
    assert (report.complete, report.runs) == (True, 1)
    assert "all 1 ordering" in report.summary


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_conflicting_streams_have_one_ordering_for_each_merge(n):
    report = exhaust(updates, 2, n, True)
    assert (report.complete, report.orderings) == (True, math.comb(2 * n, n))


def test_a_chain_of_events_has_one_ordering():
    async def main(rt):
        rt.set_device(0)
        x, event = await rt.to_device([1]), rt.create_event("ex")
        for index in range(5):
            stream = rt.create_stream()
            stream.wait(event)
            stream.launch(update, x, index)
            stream.record(event)
        await event.synchronize()

    report = exhaust(main)
    assert (report.complete, report.runs) == (True, 1)


def test_each_daemon_may_run_before_the_end():
    async def scenario(rt):
        ran = []

        async def late(name):
            await rt.sleep(1e-3)  # nominally, past the end
            ran.append(name)

        for name in "ab":
            rt.spawn(late, name, daemon=True)
        await rt.checkpoint()
        return "".join(ran)

    assert results(scenario) == {"", "a", "b", "ab", "ba"}


def test_a_host_function_that_is_nominally_too_late_may_run_before_the_end():
    async def scenario(rt):
        ran, stream = [], rt.create_stream()
        stream.launch(update, await rt.to_device([1]), 1)
        stream.host_func(ran.append, 1)
        await rt.checkpoint()
        return len(ran)

    assert results(scenario) == {0, 1}


def test_a_task_on_freed_memory_may_come_before_or_after_its_reuse():
    async def scenario(rt):
        x, stream = await rt.to_device([1]), rt.create_stream()
        rt.free(x)
        stream.launch(update, x, 1)
        # Nominally the task comes after the allocation.
        rt.malloc(1, "int64")
        try:
            await stream.synchronize()
        except npusim.AclError:
            return "failed"
        return "landed"

    assert results(scenario) == {"failed", "landed"}


def test_a_kernel_may_share_state_through_a_keyword_default():
    async def scenario(rt):
        order = []

        @npusim.kernel
        def note(name, *, log=order):
            log.append(name)

        for name in "ab":
            rt.create_stream().launch(note, name)
        await rt.synchronize_device()
        return "".join(order)

    assert results(scenario) == {"ab", "ba"}


def test_a_kernel_may_see_a_variable_before_or_after_it_is_rebound():
    async def scenario(rt):
        x, stream, value = await rt.to_device([0]), rt.create_stream(), 1

        @npusim.kernel
        def fill(x: npusim.Out):
            x[:] = value

        stream.launch(fill, x)
        await rt.checkpoint()
        value = 2
        await stream.synchronize()
        return int((await rt.read_now(x))[0])

    assert results(scenario) == {1, 2}


async def long(rt):
    await updates(rt, 1, 400, False)


async def timeout(rt):
    rt.set_device(0)
    rt.default_stream.launch(update, await rt.to_device([1]), 1)
    await rt.default_stream.synchronize(timeout=1.0)


async def polling(rt):
    rt.set_device(0)
    rt.default_stream.launch(update, await rt.to_device([1]), 1)
    while not await rt.default_stream.query():
        pass


def assert_bounded(report, bound):
    assert report.bounds == [bound]
    assert not report.complete
    assert f"all {report.orderings:,} ordering" not in report.summary


@pytest.mark.parametrize(
    ("main", "bound"), [(long, "steps"), (timeout, "time"), (polling, "polling")]
)
def test_a_bound_is_admitted(main, bound):
    assert_bounded(exhaust(main), bound)


def test_running_out_of_schedules_is_admitted_only_if_some_are_left():
    needed = exhaust(updates, 2, 2, True).runs
    assert exhaust(updates, 2, 2, True, schedules=needed).complete
    assert_bounded(exhaust(updates, 2, 2, True, schedules=needed - 1), "schedules")


@pytest.mark.parametrize("change", ["other actors", "other calls", "an early end"])
def test_nondeterminism_is_admitted(change):
    runs = itertools.count()

    async def main(rt):
        first = not next(runs)
        if change == "other calls":
            rt.peek_last_error() if first else rt.recent_error_message()
        if change == "other actors" and not first:
            rt.spawn(int)
        if change != "an early end" or first:
            await updates(rt, 2, 1, True)

    assert_bounded(exhaust(main), "nondeterminism")
