"""Steps that look independent and are not: an exhaustive search must run them both ways round."""

import numpy as np
import pytest

import npusim
from tests.model.interpreter import update
from tests.model.test_exhaustive import exhaust, results

NOTES = []
SCALE = 1


class Notebook:
    notes = NOTES


def note_it(name):
    NOTES.append(name)


@npusim.kernel
def through_a_global(name):
    NOTES.append(name)


@npusim.kernel
def through_a_helper(name):
    note_it(name)


@npusim.kernel
def through_a_class(name):
    Notebook.notes.append(name)


@npusim.kernel
def through_an_inner_function(name):
    (lambda: NOTES.append(name))()


@pytest.mark.parametrize(
    "kernel",
    [through_a_global, through_a_helper, through_a_class, through_an_inner_function],
    ids=lambda kernel: kernel.name,
)
def test_kernels_may_share_the_programs_objects(kernel):
    async def scenario(rt):
        NOTES.clear()
        for name in "ab":
            rt.create_stream().launch(kernel, name)
        await rt.synchronize_device()
        return "".join(NOTES)

    assert results(scenario) == {"ab", "ba"}


@npusim.kernel
def store_the_scale(x: npusim.Out):
    x[:] = SCALE


def test_a_kernel_may_see_a_global_before_or_after_it_is_rebound():
    async def scenario(rt):
        global SCALE
        x, stream, SCALE = await rt.to_device([0]), rt.create_stream(), 1
        stream.launch(store_the_scale, x)
        await rt.checkpoint()
        SCALE = 2
        await stream.synchronize()
        return (await rt.read_now(x)).item()

    assert results(scenario) == {1, 2}


def gcd(a, b):
    return gcd(b, a % b) if b else a


@npusim.kernel
def reduce(x: npusim.In, y: npusim.Out):
    y[:] = np.int64(gcd(int(x[0]), 6))


def test_kernels_that_only_read_the_same_bytes_and_call_pure_code_have_one_ordering():
    async def main(rt):
        rt.set_device(0)
        x = await rt.to_device([4])
        for y in [rt.malloc(1, "int64") for _ in range(3)]:
            rt.create_stream().launch(reduce, x, y)
        await rt.synchronize_device()

    report = exhaust(main)
    assert (report.complete, report.runs) == (True, 1)


early_or_late = pytest.mark.parametrize("delay", [1e-6, 1e-3])


@early_or_late
@pytest.mark.parametrize("how", ["abort", "stop", "destroy", "abort_device"])
def test_S6_a_task_may_finish_before_it_is_dropped_or_not(how, delay):
    async def scenario(rt):
        stream = rt.create_stream()
        task = stream.launch(update, await rt.to_device([1]), 1)
        await rt.sleep(delay)
        if how in ("abort", "stop"):
            getattr(stream, how)()
        elif how == "destroy":
            await stream.destroy(force=True)
        else:
            await rt.abort_device(0)
        is_done = task.state == "done"
        if how == "stop":
            stream.abort()
        return is_done

    assert results(scenario) == {True, False}


@early_or_late
def test_V1_a_query_may_come_before_or_after_the_record(delay):
    async def scenario(rt):
        stream, event = rt.create_stream(), rt.create_event()
        stream.launch(update, await rt.to_device([1]), 1)
        stream.record(event)
        await rt.sleep(delay)
        is_complete = await event.query()
        await stream.synchronize()
        return is_complete

    assert results(scenario) == {True, False}


def test_a_duration_may_be_worked_out_before_or_after_its_input_is_written():
    @npusim.kernel(duration=lambda index: (1e-6, 2e-6)[index[0]])
    def look_up(index: npusim.In):
        pass

    @npusim.kernel
    def overshoot(index: npusim.Out):
        index[:] = 2

    async def scenario(rt):
        index = await rt.to_device([1])
        task = rt.create_stream().launch(look_up, index)
        rt.create_stream().launch(overshoot, index)
        try:
            await rt.synchronize_device()
        except npusim.AclError as error:
            assert error.code == 507035
        return task.state

    assert results(scenario) == {"done", "failed"}


def test_S10_a_wait_may_see_a_value_that_is_soon_overwritten_or_miss_it():
    async def main(rt):
        rt.set_device(0)
        word, writer, waiter = await rt.to_device([0]), rt.create_stream(), rt.create_stream()
        writer.write_value(word, 1)
        writer.write_value(word, 0)
        waiter.wait_value(word, 1, "eq")
        await rt.synchronize_device()
        passed.append(True)

    passed = []
    assert [finding.kind for finding in exhaust(main).findings] == ["deadlock"]
    assert passed


def test_F3_a_failure_may_stop_an_unrelated_task_or_come_too_late():
    @npusim.kernel
    def trap():
        raise npusim.Trap

    async def scenario(rt):
        x, other, failing = await rt.to_device([1]), rt.create_stream(), rt.create_stream("stop")
        task = other.launch(update, x, 1)
        failing.launch(trap)
        with pytest.raises(npusim.AclError):
            await rt.synchronize_device()
        await rt.reset_device(0, force=True)
        return task.state

    assert results(scenario) == {"done", "skipped"}
