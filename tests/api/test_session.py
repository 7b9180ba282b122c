"""A run kept open between calls."""

import asyncio

import pytest
import trio

import npusim
from tests.engine.common import busy, inc, kinds, nop, open_stream, workers


async def deadlock(rt):
    await rt.signal().wait()


async def fail(rt):
    stream = open_stream(rt)
    stream.launch(nop)
    await stream.synchronize()


def test_state_lasts_from_call_to_call():
    with npusim.Session(devices=3) as session:
        stream = session.call(open_stream)
        counter = session.call(lambda rt: rt.to_device([0], "int32"))
        for _ in range(3):
            session.call(lambda rt: stream.launch(inc, counter))
        session.call(lambda rt: stream.synchronize())
        assert session.call(lambda rt: rt.read_now(counter))[0] == 3
        assert session.call(lambda rt: rt.device_count) == 3


def test_nothing_happens_between_calls_and_threads_go_on_in_the_next():
    ticks = []

    async def tick(rt):
        for number in range(5):
            await rt.sleep(1)
            ticks.append(number)

    session = npusim.Session()
    session.call(lambda rt: rt.spawn(tick, rt))
    task = session.call(lambda rt: open_stream(rt).launch(busy, 2))
    assert (ticks, task.state != "done") == ([], True)
    session.call(lambda rt: rt.sleep(2.5))
    assert (ticks, task.state) == ([0, 1], "done")
    assert session.close().ok
    assert ticks == [0, 1, 2, 3, 4]


def test_a_calls_exception_is_raised_and_the_session_goes_on():
    with npusim.Session(faults=npusim.Fault("trap")) as session:
        with pytest.raises(npusim.AclError) as caught:
            session.call(fail)
        assert session.call(lambda rt: rt.peek_last_error()) == caught.value.code == 507035


def test_a_deadlock_raises_once_and_ends_the_session():
    with npusim.Session() as session:
        with pytest.raises(AssertionError, match=r"error\[deadlock\]"):
            session.call(deadlock)
        with pytest.raises(RuntimeError, match="has ended"):
            session.call(open_stream)
    assert kinds(session.close()) == ["deadlock"]


def test_another_threads_exception_is_the_cause():
    async def main(rt):
        await rt.spawn(lambda: 1 / 0).join()

    with pytest.raises(AssertionError) as caught:
        npusim.Session().call(main)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_forgotten_await_is_reported_by_the_call_that_made_it():
    async def forget(rt):
        rt.sleep(1)

    with pytest.raises(AssertionError, match="missing_await"):
        npusim.Session().call(forget)


def test_the_end_of_the_block_checks_the_outcome():
    with pytest.raises(AssertionError, match="deadlock"), npusim.Session() as session:
        session.call(lambda rt: rt.spawn(deadlock, rt))


def test_the_end_of_the_block_does_not_hide_the_blocks_exception():
    with pytest.raises(KeyError), npusim.Session() as session:
        session.call(lambda rt: rt.spawn(deadlock, rt))
        raise KeyError


def test_close_gives_one_outcome_even_with_no_calls():
    session = npusim.Session()
    assert session.close() is session.close()
    assert session.close().ok


def test_a_handle_works_only_inside_a_call():
    with npusim.Session() as session:
        stream = session.call(open_stream)
        with pytest.raises(RuntimeError, match=r"inside `Session\.call`"):
            stream.launch(nop)


def test_a_session_cannot_be_used_from_its_own_call():
    with npusim.Session() as session, pytest.raises(RuntimeError, match="its own calls"):
        session.call(lambda rt: session.call(open_stream))


def test_a_buffer_of_another_session_is_refused():
    with npusim.Session() as one, npusim.Session() as two:
        one.call(open_stream)
        buffer = one.call(lambda rt: rt.malloc(8))
        with pytest.raises(ValueError, match="another run"):
            two.call(lambda rt: rt.free(buffer))


def play(**options):
    session = npusim.Session(**options)
    return session.call(workers), session.call(workers), session.close().replay


def test_a_session_replays():
    first = play(seed=4)
    assert play(replay=first[-1]) == first
    assert play(seed=5) != first


async def test_a_session_inside_trio_and_asyncio():
    async def in_asyncio():
        return play(seed=4)

    assert play(seed=4) == await trio.to_thread.run_sync(lambda: asyncio.run(in_asyncio()))
