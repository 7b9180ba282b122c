"""A program's own operators."""

import numpy as np
import pytest

import npusim
from npusim import In, Out, ops
from tests.ops.programs import clean, run


@ops.operator(dtypes=[np.float32, "bfloat16"], fixed=["bias"])
def clip_shift(x: In, bias: None | In = None, limit: float = 1, *, out: Out):  # noqa: RUF036
    """`x + bias`, clipped."""
    ops.expect(limit > 0, "limit", "positive")
    return {"out": (x.shape, x.dtype)}


def shift(p):
    p.shifted[...] = p.x if p.bias is None else p.x + p.bias


@clip_shift.algorithm(
    "Staged", scratch=lambda p: {"shifted": (p.x.shape, "float32")}, prepare=shift
)
def clip(p):
    p.out[...] = np.clip(p.shifted, -p.limit, p.limit)


@clip_shift.algorithm("unused", flops=lambda p: 1e12)
def unused(p):
    raise NotImplementedError


def test_one_declaration_gives_both_phases_views_a_workspace_and_a_c_name():
    async def body(rt, stream):
        x = await rt.to_device([[-9, 1], [0, 9]], "float32")
        bias, out = await rt.to_device([1], "float32"), rt.malloc((2, 2, 2), "float32")
        clip_shift(stream, x.T, bias, 3, out=out[0])
        size, executor = clip_shift.plan(x, out=out[1])
        executor.launch(rt.malloc(size), stream)
        await stream.synchronize()
        return size, (await rt.read_now(out)).tolist()

    outcome = clean(body)
    assert outcome.value == (64, [[[-3, 1], [2, 3]], [[-1, 1], [0, 1]]])
    assert len(outcome.log.filter(name="aclnnClipShift")) == 2
    assert clip_shift.__doc__ == "`x + bias`, clipped."


@pytest.mark.parametrize(
    ("dtype", "limit", "words"),
    [("float32", 0, "`limit` must be positive"), ("int8", 1, "one of float32, bfloat16, not int8")],
)
def test_its_rule_and_types_refuse_with_161002(dtype, limit, words):
    async def body(rt, stream):
        x = rt.malloc(4, dtype)
        clip_shift(stream, x, limit=limit, out=x)

    error = run(body).error
    assert (error.code, words in str(error)) == (161002, True)


def test_A4_its_choices_freeze_and_its_fixed_tensors_stay_out_of_buckets(tmp_path):
    path = tmp_path / "choices.toml"

    async def body(rt, stream):
        x, handle = rt.malloc(3, "float32"), ops.Handle(rt, buckets="pow2")
        clip_shift.plan(x, x, out=x, handle=handle)
        handle.save(path)
        clip_shift.plan(x, x, out=x, handle=ops.Handle(rt, frozen=path))

    assert (
        clean(body).log.filter(name="aclnnClipShiftGetWorkspaceSize")[1].detail["why"] == "frozen"
    )
    assert "x=float32[4], bias=float32[3]" in path.read_text()


def no_output(x: In): ...
def unannotated(x, out: Out): ...
def updates(x: npusim.InOut, out: Out): ...
def reserved(x: In, handle: int, out: Out): ...
def variadic(*xs: In, out: Out): ...
def same(x: In, *, out: Out):
    return {"out": (x.shape, None)}


@pytest.mark.parametrize(
    ("rule", "options", "words"),
    [
        (no_output, {}, "needs a parameter annotated `npusim.Out`"),
        (unannotated, {}, "`x` of operator `unannotated` must be annotated"),
        (updates, {}, "must be annotated"),
        (reserved, {}, "`handle` .* needs another name"),
        (variadic, {}, "`xs` .* by name"),
        (same, {"fixed": ["y"]}, "unknown tensor 'y'"),
        (same, {"dtypes": ["flaot32"]}, "flaot32"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(rule, options, words):
    with pytest.raises(TypeError, match=words):
        ops.operator(**options)(rule)


def forgetful(x: In, *, out: Out):
    pass


def outcome_of(rule, compute=print, **algorithm):
    operator = ops.operator(rule)
    if compute:
        operator.algorithm(**algorithm)(compute)

    async def body(rt, stream):
        x = await rt.to_device([1.0])
        operator(stream, x, out=x)
        await stream.synchronize()

    return run(body)


@pytest.mark.parametrize(
    ("rule", "options", "words"),
    [
        (forgetful, {}, 'must return {"out": (shape, dtype)}'),
        (same, {"compute": None}, "@same.algorithm()"),
        (same, {"scratch": lambda p: {"x": ((1,), "int8")}}, "hides an argument"),
        (same, {"efficiency": lambda p, profile: 0}, "efficiency"),
    ],
)
def test_an_incomplete_declaration_is_explained_at_its_first_use(rule, options, words):
    assert words in str(outcome_of(rule, **options).error)


@pytest.mark.parametrize("stage", ["prepare", "compute"])
def test_a_trap_fails_the_task_and_any_other_exception_ends_the_run(stage):
    def outcome_with(error):
        def fail(p):
            raise error

        scratch = {"scratch": lambda p: {"part": ((4,), "int8")}}
        return outcome_of(same, core="cpu", **scratch, **{stage: fail})

    assert outcome_with(npusim.Trap("bad tile")).error.code == 507018
    assert isinstance(outcome_with(KeyError("mine")).error, KeyError)
