"""Declaring kernels, and what a misused kernel or buffer is told."""

import numpy as np
import pytest

import npusim
from tests.engine.common import inc, nop, only, open_stream, result


@npusim.kernel
def scale(x: npusim.In, y: npusim.Out, factor=2.0):
    """Scales."""
    y[:] = x * factor


@npusim.kernel
def add_all(total: npusim.InOut, *parts: npusim.In):
    total += sum(parts)


@npusim.kernel
def undeclared(x):
    pass


@npusim.kernel
def writes_its_input(x: npusim.In):
    x[0] = 1


def test_a_kernel_takes_buffers_scalars_defaults_and_varargs():
    async def main(rt):
        stream = open_stream(rt)
        x, y, z = await rt.to_device([1.0, 2.0]), rt.malloc(2, float), rt.malloc(2, float)
        stream.launch(scale, x, y)
        stream.launch(scale, x, z, 10.0)
        stream.launch(add_all, x, y, z)
        await stream.synchronize()
        return (await rt.read_now(x)).tolist()

    assert result(main) == [13.0, 26.0]


def test_a_kernel_can_be_called_on_arrays():
    y = np.zeros(2)
    scale(np.ones(2), y, 3)
    assert y.tolist() == [3, 3]
    assert (scale.__doc__, repr(scale)) == ("Scales.", "<kernel scale>")


def test_a_duration_may_depend_on_the_arguments_and_a_name_may_be_given():
    @npusim.kernel(duration=lambda x, each: x.size * each, name="sized")
    def function(x: npusim.In, each):
        pass

    async def main(rt):
        stream = open_stream(rt)
        stream.launch(function, await rt.to_device([1, 2, 3]), 1e-3)
        await stream.synchronize()

    [task] = npusim.run(main).log.filter("task", name="sized")
    assert task.time_ns - task.start_ns == 3_000_000


@pytest.mark.parametrize(
    ("imports", "read", "write"),
    [
        ("import npusim", "npusim.In", "npusim.Out"),
        ("import npusim as sim", "sim.In", "sim.Out"),
        ("from npusim import In, Out", "In", "Out"),
        ("from npusim import In as Source, Out as Target", "Source", "Target"),
        ("import npusim", "'npusim.In'", "'npusim.Out'"),
    ],
)
@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_annotations_are_understood_however_they_are_written(
    tmp_path, future, imports, read, write
):
    path = tmp_path / "scenario.py"
    path.write_text(
        f"{future}\n{imports}\nfrom npusim import kernel\n"
        f"@kernel\ndef copy(x: {read}, y: {write}, n: int) -> None:\n    y[:] = x\n"
        "async def main(rt):\n"
        "    rt.set_device(0)\n"
        "    rt.default_stream.launch(copy, await rt.to_device([1]), rt.malloc(1, int), 1)\n"
        "    await rt.synchronize_device()\n"
    )
    outcome = npusim.run(path)
    outcome.check()
    assert [access.mode for access in outcome.log.filter("task")[0].accesses] == ["read", "write"]


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: npusim.kernel(coroutine), "must be a plain `def`"),
        (lambda: npusim.kernel(generator), "must be a plain `def`"),
        (lambda: npusim.kernel(async_generator), "must be a plain `def`"),
        (lambda: npusim.kernel(1e-3), r"by name, as in `kernel\(duration="),
        (lambda: npusim.kernel(core="cub")(lambda: None), "did you mean 'cube'"),
        (lambda: npusim.kernel(duration=-1)(lambda: None), "duration must be from 0"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, message):
    with pytest.raises((TypeError, ValueError), match=message):
        declare()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda rt, s, x: s.launch(print), "put `@npusim.kernel` on the function"),
        (lambda rt, s, x: s.launch(scale, x), "kernel `scale(x, y, factor)`: missing"),
        (lambda rt, s, x: s.launch(nop, 1), "kernel `nop()`: too many"),
        (lambda rt, s, x: s.launch(undeclared, x), "`x: npusim.In`"),
        (lambda rt, s, x: s.launch(inc, np.ones(2)), "`await rt.to_device(values)`"),
        (lambda rt, s, x: inc(x), "write `stream.launch(inc, ...)`"),
        (lambda rt, s, x: s.launch(writes_its_input, x), "read-only"),
        (lambda rt, s, x: s.launch(npusim.kernel(lambda: rt.mem_info())), "can't call the runtime"),
        (lambda rt, s, x: s.memcpy(x, np.ones(2)), "await stream.memcpy_pageable"),
        (lambda rt, s, x: x.read(), "`await rt.read_now(buffer)`"),
        (lambda rt, s, x: x.write(1), "`await rt.memcpy(buffer, array)`"),
        (lambda rt, s, x: np.asarray(x), "a buffer is not an array"),
        (lambda rt, s, x: x[[0, 1]], "integers and slices"),
        (lambda rt, s, x: rt.malloc(2, object), "holds numbers"),
        (lambda rt, s, x: rt.malloc(2.5), "a shape is an integer"),
        (lambda rt, s, x: rt.create_stream("halt"), "valid: continue, stop"),
        (lambda rt, s, x: rt.create_event("synch"), "did you mean 'sync'"),
        (lambda rt, s, x: s.subscribe("main"), "expected a thread"),
    ],
)
def test_a_misuse_says_what_to_write_at_the_users_line(misuse, message):
    async def main(rt):
        stream = open_stream(rt)
        misuse(rt, stream, await rt.to_device([1.0, 2.0]))
        await stream.synchronize()

    finding = only(npusim.run(main), "exception")
    assert message in finding.message
    assert finding.sites[0].file == __file__


def test_a_kernel_that_reshapes_its_array_in_place_gets_a_fresh_one_each_time():
    shapes = []

    @npusim.kernel
    def square(data: npusim.Out):
        shapes.append(data.shape)
        data.resize(2, 2)

    async def main(rt):
        rt.set_device(0)
        data = rt.malloc(4)
        for _ in range(4):
            rt.default_stream.launch(square, data)
        await rt.reset_device(0)

    npusim.run(main).check()
    assert shapes == [(4,)] * 4
