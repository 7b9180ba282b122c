"""Loops that a program can't leave by itself still end the run, and say why."""

import subprocess
import sys
from pathlib import Path

import pytest

import npusim
from npusim import AclError, Fault
from npusim.support.bad_input import BadInput
from tests.engine.common import inc, nop, open_stream


async def swallows_a_deadlock(rt):
    stream = open_stream(rt)
    stream.wait(rt.create_event("sync"))
    while True:
        try:
            await stream.synchronize()
        except BaseException:
            pass


async def swallows_the_limit(rt):
    stream = open_stream(rt)
    while True:
        try:
            stream.launch(nop)
        except BaseException:
            pass


@pytest.mark.parametrize(
    ("main", "kind"), [(swallows_a_deadlock, "deadlock"), (swallows_the_limit, "limit")]
)
def test_a_loop_that_swallows_every_exception_cannot_outlive_its_run(main, kind):
    assert [finding.kind for finding in npusim.run(main, max_tasks=50).findings] == [kind]


async def retries_for_ever(rt, works_elsewhere):
    broken = open_stream(rt, failure_mode="stop")
    first = rt.context
    rt.set_device(1)
    healthy, second = rt.create_stream(), rt.context
    while True:
        try:
            if works_elsewhere:
                rt.set_context(second)
                healthy.launch(nop)
            rt.set_context(first)
            broken.launch(nop)
            return await rt.synchronize_device()
        except AclError:
            continue


@pytest.mark.parametrize("works_elsewhere", [False, True])
def test_an_endless_retry_names_the_error_that_sticks(works_elsewhere):
    trap = Fault("trap", device=0)
    outcome = npusim.run(
        retries_for_ever, works_elsewhere, faults=trap, max_polls=900, max_tasks=900
    )
    finding = outcome.findings[0]
    assert finding.kind == "livelock"
    assert "keeps retrying" in finding.message
    assert "507035" in finding.message


def test_a_sweep_cuts_an_endless_retry_short_and_its_token_stops_there_too():
    swept = npusim.sweep(retries_for_ever, True, kinds="trap")
    (hang,) = [verdict for verdict in swept.verdicts if verdict.verdict == "hang"]
    again = npusim.run(retries_for_ever, True, replay=hang.replay)
    assert sorted(finding.kind for finding in again.findings) == ["limit", "livelock"]
    assert len(again.log.filter("task")) < 10_000


def test_a_wrong_verdict_leads_to_the_spoiled_read():
    async def main(rt):
        stream = open_stream(rt)
        counter = await rt.to_device([0], "int32")
        stream.launch(inc, counter)
        try:
            await stream.synchronize()
        except AclError:
            pass
        assert (await rt.read_now(counter))[0] == 1

    (finding,) = [f for f in npusim.sweep(main, kinds="trap").findings if f.severity == "error"]
    assert any("the host reads" in site.what for site in finding.sites)


def test_ctrl_c_says_where_the_program_was():
    events = []

    class Logger:
        def __getattr__(self, level):
            return lambda event, **fields: events.append(fields)

    async def main(rt):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        npusim.run(main, logger=Logger())
    (finding,) = [
        fields for fields in events if fields["name"] == "interrupted" and "finding" in fields
    ]
    assert finding["line"] == main.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda stream: stream.launch(nop), "drop the `await`"),
        (lambda stream: stream.syncronize(), "did you mean `synchronize`?"),
    ],
)
def test_a_slip_gets_its_own_fix(mistake, advice):
    async def main(rt):
        await mistake(open_stream(rt))

    assert advice in npusim.run(main).findings[0].fix


def test_a_token_cut_at_its_last_colon_is_refused():
    token = npusim.run(swallows_the_limit, max_tasks=5).replay
    with pytest.raises(BadInput, match="cut short"):
        npusim.run(swallows_the_limit, replay=token.rpartition(":")[0])


@pytest.mark.parametrize("search", [npusim.explore, npusim.sweep])
def test_schedule_for_schedules_is_refused(search):
    with pytest.raises(BadInput, match="schedules=200"):
        search(swallows_the_limit, schedule=200)


def test_a_limit_reached_by_a_daemon_shows_what_main_waits_for():
    async def heartbeat(rt):
        stream = open_stream(rt)
        while True:
            stream.launch(nop)
            await rt.sleep(1)

    async def main(rt):
        rt.spawn(heartbeat, rt, daemon=True)
        await rt.signal().wait()

    (finding,) = npusim.run(main, max_tasks=20).findings
    assert "thread `main` is still waiting for the signal" in finding.sites[-1].what


def test_such_a_loop_ends_under_coverage_too_and_the_measuring_goes_on():
    script = """if True:
        import sys, coverage, npusim
        from tests.engine.test_endless_loops import swallows_the_limit
        coverage.Coverage(data_file=None).start()
        tracer = sys.gettrace()
        outcome = npusim.run(swallows_the_limit, max_tasks=50, logger=False)
        print(*[finding.kind for finding in outcome.findings], sys.gettrace() is tracer)
    """
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert result.stdout == "limit True\n", result.stderr
