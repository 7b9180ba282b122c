"""`with` and `async with` release what they hold."""

import contextlib

import pytest

import npusim
from tests.engine.common import busy, code_of, kinds, nop, only, open_stream, result, source

RESOURCES = {
    "aclrtFree": lambda rt: rt.malloc(8),
    "aclrtFreeHost": lambda rt: rt.malloc_host(8),
    "aclrtDestroyEvent": lambda rt: rt.create_event(),
    "aclrtDestroyNotify": lambda rt: rt.create_notify(),
    "aclrtExceptionInfoCallbackUnregister": lambda rt: rt.on_exception(print),
}


@pytest.mark.parametrize("release", RESOURCES)
def test_either_sort_of_block_releases_even_when_it_raises(release):
    async def main(rt):
        rt.set_device(0)
        with RESOURCES[release](rt):
            pass
        async with RESOURCES[release](rt):
            pass
        with pytest.raises(KeyError), RESOURCES[release](rt):
            raise KeyError

    outcome = npusim.run(main)
    outcome.check()
    releases = outcome.log.filter(name=release, code=0)
    assert len(releases) == 3
    assert all("with " in source(record) for record in releases)
    assert "leak" not in kinds(outcome)


def test_a_streams_block_waits_for_its_tasks():
    async def main(rt):
        async with open_stream(rt) as stream:
            task = stream.launch(busy, 2)
        return task.state, round(rt.now), await code_of(stream.synchronize())

    state, now, code = npusim.run(main).value
    assert (state, now) == ("done", 2)
    assert code != npusim.Code.SUCCESS


def test_a_streams_block_that_raises_drops_its_tasks_instead_of_hanging():
    async def main(rt):
        with pytest.raises(KeyError):
            async with open_stream(rt) as stream:
                task = stream.wait(rt.create_event("sync"))
                raise KeyError
        return task.state

    assert result(main) == "aborted"


def test_a_contexts_block_releases_its_streams():
    async def main(rt):
        async with rt.create_context(1) as context:
            task = rt.create_stream().launch(nop)
        return context.device_id, task.state

    outcome = npusim.run(main)
    assert outcome.value == (1, "done")
    assert len(outcome.log.filter(name="aclrtDestroyContext", code=0)) == 1


def test_what_the_block_or_a_reset_has_released_is_not_released_again():
    async def main(rt):
        async with open_stream(rt) as stream:
            with rt.malloc(8) as buffer, rt.create_event() as event:
                rt.free(buffer)
                event.destroy()
            await stream.destroy()
        async with rt.create_stream(), rt.malloc(8), rt.create_event(), rt.create_notify():
            await rt.reset_device(0, force=True)

    outcome = npusim.run(main)
    outcome.check()
    assert {record.code for record in outcome.log.filter("call")} == {0}


def test_an_exit_stack_releases_at_one_of_the_users_lines():
    async def main(rt):
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(open_stream(rt))
            await stack.enter_async_context(rt.lock())
            stack.enter_context(rt.malloc(8))

    outcome = npusim.run(main)
    outcome.check()
    for name in ("aclrtFree", "lock.release", "aclrtDestroyStream"):
        assert [record.file for record in outcome.log.filter(name=name)] == [__file__]


@pytest.mark.parametrize(
    "make", [open_stream, lambda rt: rt.create_context(0), lambda rt: rt.lock()]
)
def test_a_plain_with_on_what_may_wait_says_what_to_write(make):
    async def main(rt):
        with make(rt):
            pass

    assert "write `async with`" in only(npusim.run(main), "exception").message


def test_blocks_left_by_a_deadlock_add_no_errors():
    async def main(rt):
        async with open_stream(rt), rt.lock(), rt.malloc(8):
            await rt.signal().wait()

    outcome = npusim.run(main)
    assert [f.kind for f in outcome.findings if f.severity == "error"] == ["deadlock"]
