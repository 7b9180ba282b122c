"""Neither an earlier launch nor a function's source changes what a launch does with its arrays."""

import warnings

import pytest

import npusim
from tests.checks.common import assert_clean, fill, tags, the_finding, two_streams, zeros


@pytest.mark.parametrize(("name", "value"), [("shape", (4,)), ("dtype", "uint8"), ("flags", None)])
def test_an_attribute_that_a_kernel_sets_lasts_for_that_launch(name, value):
    seen = []

    @npusim.kernel
    def meddle(x: npusim.InOut):
        seen.append((x.shape, x.dtype.name, x.flags.writeable))
        if len(seen) == 4:
            with warnings.catch_warnings(action="ignore"):  # newer NumPy deprecates it
                x.setflags(write=False) if name == "flags" else setattr(x, name, value)

    async def body(rt):
        seen.clear()
        x = await zeros(rt, (2, 2))
        for _ in range(6):
            rt.default_stream.launch(meddle, x)
        await rt.synchronize_device()
        assert seen == [((2, 2), "int32", True)] * 6

    assert_clean(body)


def is_set(flag, data):
    return flag[0] == 1


@pytest.mark.parametrize(
    "condition",
    [
        is_set,
        lambda *args: args[0][0] == 1,
        lambda a, b: is_set(a, b),
        lambda a, b: b.size and a[0],
    ],
)
def test_a_spinning_kernel_is_ordered_only_by_what_its_condition_looks_at(condition):
    @npusim.kernel(spin_until=condition)
    def consume(flag: npusim.In, data: npusim.In):
        pass

    async def body(rt):
        (a, b), flag, data = two_streams(rt), await zeros(rt, 1, "flag"), await zeros(rt)
        rt.create_stream().launch(fill, data)
        await rt.sleep(1)
        a.launch(fill, flag)
        b.launch(consume, flag, data)

    assert "`x`" in the_finding(body, "race").message


@pytest.mark.parametrize("where", ["on device 0", "in host memory"])
def test_memory_that_a_kernel_cannot_reach_is_a_bad_pointer_even_if_the_error_is_handled(where):
    async def body(rt):
        x = (rt.malloc if where == "on device 0" else rt.malloc_host)(4)  # <made>
        rt.set_device(1)
        rt.default_stream.launch(fill, x)  # <launch>
        with pytest.raises(npusim.AclError):
            await rt.synchronize_device()

    finding = the_finding(body, "bad_pointer", devices=2)
    assert (tags(finding), where in finding.message) == (["launch", "made"], True)


def test_a_copy_without_peer_access_is_a_warning_if_the_program_copes():
    async def body(rt):
        x = await zeros(rt)
        rt.set_device(1)
        with pytest.raises(npusim.AclError):
            await rt.memcpy(rt.malloc(4, "int32"), x)

    assert "enable_peer_access" in the_finding(body, "bad_pointer", "warning", devices=2).fix
