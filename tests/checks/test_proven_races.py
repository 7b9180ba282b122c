"""A race between launches that have been repeated many times, which only a search can prove."""

import pytest

import npusim
from tests.checks.common import fill, hazards, look, on_device_0, tags, two_streams, zeros


def careless_at_last(second, through_flag):
    """Two threads take turns through queues, but for the last round, which only time separates."""

    async def body(rt):
        (a, b), x, context, flag = two_streams(rt), await zeros(rt), rt.context, []
        ready, taken = rt.queue(), rt.queue()
        rounds = [False] * 8 + [True]

        async def produce():
            rt.set_context(context)
            for is_last in rounds:
                if is_last:
                    a.launch(pause)
                    await a.synchronize()
                a.launch(fill, x)  # <produce>
                await a.synchronize()
                if not is_last:
                    await ready.put(None)
                    await taken.get()
            flag.append(True)

        rt.spawn(produce)
        for is_last in rounds:
            await (rt.sleep(1.1) if is_last else ready.get())
            while is_last and through_flag and not flag:
                await rt.sleep(1)
            b.launch(second, x)  # <consume>
            await b.synchronize()
            await taken.put(None)

    return body


@npusim.kernel(duration=1.0)
def pause():
    pass


def summary(findings):
    return [(each.kind, each.severity, sorted(tags(each))) for each in findings]


@pytest.mark.parametrize("second", [look, fill], ids=["read", "write"])
@pytest.mark.parametrize(("through_flag", "severity"), [(False, "error"), (True, "warning")])
def test_a_search_proves_the_race_unless_a_flag_does_order_them(second, through_flag, severity):
    body, lines = careless_at_last(second, through_flag), ["consume", "produce"]
    assert summary(hazards(body)) == [("race", "warning", lines)]
    found = npusim.explore(on_device_0(body), schedules=8, jobs=1).findings
    races = [finding for finding in found if finding.kind != "leak"]
    assert summary(races) == [("race", severity, lines)]
    assert summary(hazards(body, replay=races[0].replay)) == summary(races)


@pytest.mark.parametrize(("through_flag", "severity"), [(False, "error"), (True, "warning")])
def test_two_loops_that_change_places_whole_are_proved_to_race(through_flag, severity):
    async def body(rt):
        (a, b), x, context, flag = two_streams(rt), await zeros(rt), rt.context, []

        async def produce():
            rt.set_context(context)
            a.launch(pause)
            await a.synchronize()
            for _ in range(5):
                a.launch(fill, x)
            await a.synchronize()
            flag.append(True)

        rt.spawn(produce)
        await rt.sleep(1.1)
        while through_flag and not flag:
            await rt.sleep(1)
        for _ in range(5):
            b.launch(look, x)
        await b.synchronize()

    found = npusim.explore(on_device_0(body), schedules=8, jobs=1).findings
    assert [each.severity for each in found if each.kind == "race"] == [severity]


def test_a_race_on_a_pools_block_is_proven_though_its_finding_names_a_third_line():
    async def body(rt):
        pool = rt.malloc_host(8)

        async def borrow():
            block = rt.mark_allocated(pool[:])
            block.write(1)
            rt.mark_freed(block)

        for thread in [rt.spawn(borrow), rt.spawn(borrow)]:
            await thread.join()

    def races(findings):
        return [(each.severity, len(each.sites)) for each in findings if each.kind == "race"]

    assert races(hazards(body)) == [("warning", 3)]
    assert races(npusim.explore(on_device_0(body), schedules=30).findings) == [("error", 3)]
