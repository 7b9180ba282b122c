"""Slips that would otherwise give wrong numbers, or a puzzling message."""

import numpy as np

import npusim
from npusim import ops
from tests.ops.programs import SHARED, kinds, run


def test_a_workspace_that_is_also_an_input_is_reported_and_spoils_it():
    async def body(rt, stream):
        x = await rt.to_device(np.ones((2, SHARED)), "float32")
        w = await rt.to_device(np.ones((SHARED, 2)), "float32")
        _, executor = ops.mm.plan(x, w, out=rt.malloc((2, 2), "float32"), algorithm="split")
        executor.launch(x, stream)
        await stream.synchronize()
        return await rt.read_now(x)

    outcome = run(body)
    assert kinds(outcome) == ["workspace_overlaps"]
    assert (outcome.value != 1).any()


def test_an_algorithm_that_returns_its_result_is_told_to_store_it():
    @ops.operator
    def halve(x: npusim.In, *, out: npusim.Out):
        return {"out": (x.shape, x.dtype)}

    halve.algorithm()(lambda p: p.x / 2)

    async def body(rt, stream):
        halve(stream, await rt.to_device([2.0]), out=rt.malloc(1, "float64"))
        await stream.synchronize()

    assert "p.out[...] =" in str(run(body).error)


def test_a_number_for_a_tensor_points_to_the_scalar_operator():
    async def body(rt, stream):
        x = await rt.to_device([2.0], "float32")
        ops.mul(stream, x, 2.0, out=x)

    assert "ops.muls" in str(run(body).error)


def test_a_pooled_workspace_used_after_its_block_is_reported():
    async def body(rt, stream):
        x = await rt.to_device(np.ones((2, SHARED)), "float32")
        size, executor = ops.mm.plan(x, x.T, out=rt.malloc((2, 2), "float32"))
        async with ops.WorkspacePool(rt) as pool:
            with pool.borrow(stream, size) as workspace:
                pass
            executor.launch(workspace, stream)

    assert kinds(run(body)) == ["use_after_free"]


def test_a_shape_for_a_type_says_how_to_reshape():
    async def body(rt, stream):
        rt.malloc(8).view((2, 4))

    assert "view(buffer.dtype, (2, 4))" in str(run(body).error)
