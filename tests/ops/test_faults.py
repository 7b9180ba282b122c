"""To faults, searches and checks, an operator is a kernel like any other."""

import numpy as np
import pytest

import npusim
from npusim import Fault, ops
from npusim.ops import matmul
from tests.ops.programs import SHARED, clean, double, items, kinds, product, run, sources


@pytest.mark.parametrize("algorithm", ["plain", "split"])
@pytest.mark.parametrize(("kind", "code"), [("trap", 507015), ("hang", 507014), ("ecc", 507054)])
def test_a_fault_strikes_an_operator_by_name(kind, code, algorithm):
    async def body(rt, stream):
        left, right, out = await product(rt)
        seen = []
        rt.on_exception(
            lambda info: seen.append((info.kernel, info.args[:3] == (left, right, out)))
        )
        ops.matmul(stream, left, right, out=out, algorithm=algorithm)
        with pytest.raises(npusim.AclError) as caught:
            await stream.synchronize()
        return caught.value, seen

    error, seen = clean(body, faults=Fault(kind, kernel="matmul")).value
    assert (error.code, seen) == (code, [("matmul", True)])
    assert "spinning" not in str(error)


def test_an_operator_that_is_doomed_from_its_start_is_not_taken_for_a_spin():
    async def body(rt, stream):
        left, right, out = await product(rt)
        rt.set_op_timeout(1e-6)
        ops.matmul(stream, left, right, out=out)
        with pytest.raises(npusim.AclError):
            await stream.synchronize()

    assert kinds(run(body, faults=Fault("trap", kernel="matmul"))) == []


@pytest.mark.parametrize("call", ["aclnnAdd", "aclnnAddGetWorkspaceSize"])
def test_a_fault_strikes_either_phase(call):
    async def body(rt, stream):
        x = await rt.to_device([1.0], "float32")
        with pytest.raises(npusim.AclError) as caught:
            ops.add(stream, x, x, out=x)
        ops.add(stream, x, x, out=x)
        await stream.synchronize()
        return caught.value.call, caught.value.code, await items(rt, x)

    fault = Fault("call_error", call=call, code=561000)
    assert clean(body, faults=fault).value == (call, 561000, [2])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("mode", ["bit", "nan"])
def test_corruption_spoils_one_item_of_the_output(mode, dtype):
    async def body(rt, stream):
        x, out = await rt.to_device(np.ones((3, 3)), dtype), rt.malloc((3, 3), dtype)
        ops.add(stream, x.T, x, out=out)
        await stream.synchronize()
        return (await rt.read_now(out)).astype(float)

    outcome = run(body, faults=Fault("corrupt", kernel="add", mode=mode))
    assert (outcome.value != 2).sum() == 1
    assert np.isnan(outcome.value).any() == (mode == "nan")
    assert kinds(outcome) == ["tainted_read"]


def test_poison_follows_the_data_but_not_the_shared_workspace():
    async def body(rt, stream):
        (a, b, lost), (c, d, sound) = await product(rt), await product(rt)
        async with ops.PlanCache(rt) as cache:
            cache.run(ops.matmul, stream, a, b, out=lost)
            cache.run(ops.matmul, stream, c, d, out=sound)
            cache.run(ops.muls, stream, lost, 2, out=lost)
            with pytest.raises(npusim.AclError):
                await stream.synchronize()
        assert await items(rt, sound) == [SHARED]
        await rt.read_now(lost)

    outcome = run(body, faults=Fault("trap", kernel="matmul"))
    assert len(outcome.findings) == 1
    assert sources(outcome, "tainted_read") == [
        "cache.run(ops.matmul, stream, a, b, out=lost)",
        "cache.run(ops.muls, stream, lost, 2, out=lost)",
        "await rt.read_now(lost)",
    ]


def test_an_input_that_was_never_written_is_found():
    async def body(rt, stream):
        x = rt.malloc(4, "float32")
        ops.add(stream, x, x, out=x)
        await stream.synchronize()

    assert "ops.add(stream, x, x, out=x)" in sources(run(body), "uninitialized_read")


async def careful(rt, cached):
    rt.set_device(0)
    async with (
        await rt.to_device(np.ones((8, SHARED)), "float32") as x,
        rt.malloc((8, 8), "float32") as out,
        rt.create_stream(failure_mode="stop") as stream,
        ops.PlanCache(rt) as cache,
    ):
        for _ in range(2):
            if cached:
                cache.run(ops.matmul, stream, x, x.T, out=out)
            else:
                ops.matmul(stream, x, x.T, out=out)
        await stream.synchronize()
        return np.unique(await rt.read_now(out)).tolist()


@pytest.mark.parametrize("cached", [False, True])
def test_a_sweep_blames_nothing_on_a_careful_program(cached):
    swept = npusim.sweep(careful, cached, check=lambda o: o.error or o.value == [SHARED])
    assert [(v.verdict, v.fault, v.why) for v in swept.verdicts if not v.ok] == []
    assert {verdict.site.file for verdict in swept.verdicts} == {__file__}
    assert {"trap", "hang", "call_error"} <= {verdict.fault.kind for verdict in swept.verdicts}
    recovered = {verdict.fault.kind for verdict in swept.verdicts if verdict.verdict == "recovered"}
    assert "out_of_memory" in recovered


def test_a_sweep_finds_an_operators_error_that_is_never_asked_for():
    async def main(rt):
        rt.set_device(0)
        left, right, out = await product(rt)
        stream = rt.create_stream()
        ops.matmul(stream, left, right, out=out)
        await stream.destroy()
        await rt.read_now(out)

    [verdict] = npusim.sweep(main, kinds="trap").verdicts
    assert (verdict.verdict, verdict.site.file) == ("silent", __file__)


async def shares_by_luck(rt):
    rt.set_device(0)
    (a, b, ones), (c, d, threes) = await product(rt), await product(rt, 3)
    workspace = rt.malloc(1024, name="workspace")
    matmul.plan(a, b, out=ones)[1].launch(workspace, rt.create_stream())
    stream = rt.create_stream()
    matmul.plan(c, d, out=threes)[1].launch(workspace, stream)
    double(stream, threes, out=threes)
    await rt.synchronize_device()
    await rt.reset_device(0)


@pytest.mark.parametrize("jobs", [None, 2])
def test_explore_finds_a_shared_workspace_and_its_token_replays(jobs):
    found = npusim.explore(shares_by_luck, schedules=20, jobs=jobs)
    assert kinds(found) == ["race"]
    assert all("matmul.plan" in line for line in sources(found, "race")[:2])
    again = npusim.run(shares_by_luck, replay=found.findings[0].replay, logger=False)
    assert kinds(again) == ["race"]
