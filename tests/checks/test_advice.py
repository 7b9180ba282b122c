"""One cause gives one finding, and its fix is one that would cure the program."""

import linecache

import pytest

import npusim
from tests.checks.common import (
    assert_clean,
    fill,
    hazards,
    look,
    on_device_0,
    pinned,
    tags,
    the_finding,
    two_streams,
    zeros,
)
from tests.rules.programs import SLOW, busy


def hand_over(late, cured=False):
    async def body(rt):
        (a, b), x, event = two_streams(rt), await zeros(rt), rt.create_event("ex")
        {"a": a, "b": b}[late].launch(busy, SLOW)
        a.launch(fill, x)
        a.launch(look, x)  # <last>
        if cured:
            a.record(event)
            b.wait(event)
        b.launch(fill, x)  # <first>
        b.launch(look, x)

    return body


@pytest.mark.parametrize("late", ["a", "b"])
def test_one_missing_wait_is_one_race_whose_fix_is_enough(late):
    assert tags(the_finding(hand_over(late), "race")) == ["last", "first"]
    assert_clean(hand_over(late, cured=True))


def test_a_wait_that_is_missing_each_way_is_two_races():
    async def body(rt):
        (a, b), x = two_streams(rt), await zeros(rt)
        a.launch(fill, x)  # <fill>
        await rt.sleep(1)
        b.launch(look, x)  # <look>
        await rt.sleep(1)
        a.launch(fill, x)  # <refill>

    assert [tags(race) for race in hazards(body)] == [["fill", "look"], ["look", "refill"]]


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_read_of_fresh_memory_is_told_to_wait_for_its_writer(is_filled):
    async def body(rt):
        (a, b), x = two_streams(rt), await zeros(rt) if is_filled else rt.malloc(4)
        a.launch(look, x)  # <read>
        b.launch(fill, x)  # <write>

    race = the_finding(body, "race")
    assert tags(race) == (["read", "write"] if is_filled else ["write", "read"])
    assert f"make `{'b' if is_filled else 'a'}` wait" in race.fix


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        (slice(0, 3), slice(2, 4), "bytes 32..48"),
        ((..., slice(0, 3)), (..., slice(2, 4)), "bytes 8..12 of a 16-byte row"),
        (slice(0, 4), slice(2, 3), None),
        ((..., 1), 2, None),
    ],
)
def test_slices_that_cross_are_told_what_they_share(one, other, shared):
    async def body(rt):
        (a, b), x = two_streams(rt), await zeros(rt, (4, 4))
        a.launch(fill, x[one])
        b.launch(fill, x[other])

    race = the_finding(body, "race")
    assert race.message.partition("their slices share ")[2] == (shared or "")
    assert ("disjoint" in race.fix) == bool(shared)


def test_a_fix_at_one_line_names_the_tasks():
    async def body(rt):
        x = await zeros(rt)
        for stream in two_streams(rt):
            stream.launch(fill, x)

    race = the_finding(body, "race")
    assert race.fix.count(f"its task at line {race.sites[0].line}") == 2


@pytest.mark.parametrize("pause", [0, 1])
def test_a_free_at_the_end_of_a_block_is_said_to_be_there(pause):
    async def body(rt):
        with rt.malloc(4) as x:
            rt.default_stream.launch(fill, x)
            await rt.sleep(pause)

    finding = the_finding(body, "use_after_free")
    assert "before the end of the `with` block at line" in finding.fix
    assert finding.sites[1].what.startswith("frees it at the end of the block")


def test_an_early_free_is_one_finding_whatever_fails_for_it():
    async def body(rt):
        x, result, stream = rt.malloc(4, "int32"), pinned(rt), rt.default_stream
        done = rt.create_event()
        stream.launch(busy, SLOW)
        stream.launch(fill, x)  # <use>
        stream.memcpy(result, x)
        stream.record(done)
        rt.free(x)  # <free>
        await done.synchronize()
        result.read()

    assert tags(the_finding(body, "use_after_free")) == ["use", "free"]


def test_an_overrun_that_fails_its_kernel_is_one_finding():
    async def body(rt):
        rt.default_stream.launch(fill, rt.malloc(4).view("uint8", 1 << 20))

    the_finding(body, "out_of_bounds")


def test_a_download_is_not_called_a_source():
    async def body(rt):
        result = pinned(rt)
        rt.default_stream.memcpy(result, await zeros(rt))
        result.read()

    fix = the_finding(body, "race").fix
    assert "A copy fills pinned memory" in fix
    assert "waited for since" not in fix


def test_a_thread_that_synchronized_the_wrong_thing_is_told_so():
    async def body(rt):
        (a, b), x = two_streams(rt), await zeros(rt)
        a.launch(fill, x)
        b.launch(busy, SLOW)
        await b.synchronize()
        await rt.read_now(x)

    assert "has waited for since doesn't cover that task" in the_finding(body, "race").fix


def test_sites_point_at_their_records():
    async def body(rt):
        (a, b), x, y = two_streams(rt), await zeros(rt), rt.malloc(4)
        rt.inject(npusim.Fault("trap", kernel="fill"))
        a.launch(fill, x)
        b.wait(rt.create_event("ex"))
        b.launch(look, x)
        rt.free(y)
        b.launch(look, y)
        await rt.sleep(1)
        await rt.read_now(x)

    outcome = npusim.run(on_device_0(body), logger=False, suppress="leak")
    kinds = {"race", "use_after_free", "tainted_read", "unchecked_error", "wait_before_record"}
    assert {finding.kind for finding in outcome.findings} == kinds
    lines = {record.seq: record.line for record in outcome.log}
    for finding in outcome.findings:
        assert [lines[site.seq] for site in finding.sites] == [s.line for s in finding.sites]


def story_of(name):
    return npusim.explore(name, schedules=3000, max_failures=1).findings[0].story


def test_a_story_tells_threads_of_one_name_apart():
    assert story_of("lost-update")[0].what.startswith("thread `work` (id ")


def test_a_story_tells_two_delays_at_one_line_apart():
    async def main(rt):
        start = rt.now
        times = [(await rt.checkpoint(), rt.now)[1] for _ in range(2)]
        assert min(times[0] - start, times[1] - times[0]) < 50e-6

    [finding] = npusim.explore(main, schedules=3000, max_failures=1).findings
    first, second = finding.story
    assert "checkpoint" in linecache.getline(second.file, second.line)
    assert (first.line, first.what[:6]) == (second.line, "thread")
    assert second.what.startswith("at a later call, thread")


def test_a_delay_in_a_narrow_window_is_rounded():
    async def main(rt):
        await rt.checkpoint()
        assert not 110e-6 < rt.now < 190e-6

    [finding] = npusim.explore(main, schedules=3000, max_failures=1).findings
    assert finding.story[0].what.endswith("0 us")
    assert "." not in finding.story[0].what
