"""Buckets, padding, warm-up and the compile cache (X6)."""

import numpy as np
import pytest

import npusim
from npusim import graph
from tests.graph.programs import Bench, double
from tests.ops.tensors import on_stream

BUCKETS = graph.Policy(buckets=[8, 16])
COMPILE_TIME = 200e-6


def rows(b, x):
    return b.tanh(b.muls(x, 2))


def data(length):
    return np.random.default_rng(length).standard_normal((length, 8)).astype(np.float32)


def serve(block, policy, lengths, warm=False, masks=False, **options):
    """The cache, and each request's result and time. Nothing may leak, and no reset helps."""

    async def main(rt):
        rt.set_device(0)
        results, times = [], []
        async with (
            rt.create_stream() as stream,
            graph.CompileCache(
                rt,
                stream,
                lambda stream, **inputs: block(Bench(rt, stream), **inputs),
                policy,
                **{"axes": {"x": 0, "mask": 0} if masks else {"x": 0}} | options,
            ) as cache,
        ):
            for length in lengths:
                with (
                    await rt.to_device(data(length)) as x,
                    await rt.to_device(np.zeros(length), "float32") as mask,
                ):
                    inputs = {"x": x, "mask": mask} if masks else {"x": x}
                    if warm and not results:
                        await cache.warm_up(**inputs)
                    start = rt.now
                    out = await cache.run(**inputs)
                    await stream.synchronize()
                    times.append(rt.now - start)
                    results.append(await rt.read_now(out))
        return cache, results, times

    outcome = npusim.run(main, logger=False)
    if outcome.error is not None:
        raise outcome.error
    assert outcome.findings == []
    return outcome.value


def test_X6_each_new_shape_costs_a_compile():
    cache, _, times = serve(rows, None, [3, 5, 3, 5])
    assert (cache.misses, cache.hits, len(cache.reports)) == (2, 2, 2)
    assert min(times[:2]) > 2 * COMPILE_TIME > 10 * max(times[2:])
    assert cache.compile_time == pytest.approx(sum(times[:2]) - sum(times[2:]), rel=0.02)


@pytest.mark.parametrize(("buckets", "misses"), [([8, 16], 3), ("pow2", 5)])
def test_X6_buckets_share_graphs_and_padding_changes_no_result(buckets, misses):
    lengths = [7, 3, 8, 12, 1, 16, 20]
    cache, results, _ = serve(rows, graph.Policy(buckets=buckets), lengths)
    assert cache.misses == misses
    for length, result in zip(lengths, results, strict=True):
        np.testing.assert_allclose(result, np.tanh(2 * data(length)), atol=1e-6)


def test_X6_after_a_warm_up_no_request_waits_for_a_compile():
    cache, _, times = serve(rows, BUCKETS, [3, 12, 16], warm=True)
    assert (cache.misses, cache.hits) == (2, 3) and max(times) < COMPILE_TIME


@pytest.mark.parametrize(("size", "misses"), [(0, 6), (1, 5), (2, 4), (3, 3)])
def test_the_least_recently_used_graph_is_evicted(size, misses):
    cache, _, _ = serve(rows, graph.Policy(cache_size=size), [2, 2, 3, 2, 4, 3])
    assert (cache.misses, cache.evictions) == (misses, misses - max(1, size))


def attend(b, x, mask):
    return b.matmul(b.softmax(b.add(b.matmul(x, x.T), mask)), x)


def test_X6_attention_is_padded_under_its_mask():
    _, results, _ = serve(attend, BUCKETS, [5, 11], masks=True, fill={"mask": -np.inf})
    for result in results:
        x = data(len(result)).astype(float)
        powers = np.exp(x @ x.T)
        np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True) @ x, atol=1e-5)


def test_X6_padding_that_would_change_a_result_is_refused():
    with pytest.raises(ValueError, match="padding changes output 0"):
        serve(attend, BUCKETS, [5], masks=True)
    with pytest.raises(ValueError, match=r"padding changes output 0, of shape \(8,\)"):
        serve(lambda b, x: b.mean(x, 0, shape=(8,)), BUCKETS, [5])
    _, [total], _ = serve(lambda b, x: b.reduce_sum(x, 0, shape=(8,)), BUCKETS, [5])
    np.testing.assert_allclose(total, data(5).sum(0), atol=1e-5)


@pytest.mark.parametrize("dummy", [0, 1])
def test_X6_a_warm_up_on_dummy_data_does_not_pass_padding_that_matters(dummy):
    async def program(rt, stream):
        def pooled(stream, x):
            b = Bench(rt, stream)
            return b.mean(b.layer_norm(x, 4), 0, shape=(4,))

        async with graph.CompileCache(rt, stream, pooled, BUCKETS, axes={"x": 0}) as cache:
            with pytest.raises(ValueError, match="padding changes output 0"):
                await cache.warm_up(x=await rt.to_device(np.full((8, 4), dummy), "float32"))

    on_stream(program)


def test_what_build_writes_in_the_programs_own_buffers_is_kept():
    async def program(rt, stream):
        keys, x = [await rt.to_device(np.ones(2), "float32") for _ in range(2)]
        b = Bench(rt, stream)
        async with graph.CompileCache(
            rt, stream, lambda stream, x: b.tanh(b.muls(x, 3, out=keys))
        ) as cache:
            await cache.run(x=x)
        return await rt.read_now(keys)

    assert on_stream(program).tolist() == [3, 3]


@pytest.mark.parametrize("how", ["operator", "copy"])
@pytest.mark.parametrize("warm", [False, True])
def test_X6_padding_never_reaches_the_programs_own_buffers(how, warm):
    async def program(rt, stream):
        b, seen = Bench(rt, stream), []
        keys, x = await rt.to_device(np.full(16, 5), "float32"), await rt.to_device(data(2).ravel())

        def build(stream, x):
            rows = keys[: x.shape[0]]
            b.muls(x, 1, out=rows) if how == "operator" else stream.memcpy(rows, x)
            return b.tanh(x)

        async with graph.CompileCache(rt, stream, build, BUCKETS, axes={"x": 0}) as cache:
            if warm:
                await cache.warm_up(x=x)
            for length in (3, 3, 8, 11):
                out = await cache.run(x=x[:length])
                await stream.synchronize()
                seen.append((out.shape[0], await rt.read_now(keys)))
        return seen, cache.misses

    seen, misses = on_stream(program)
    assert [length for length, _ in seen] == [3, 3, 8, 11]
    for length, keys in seen:
        assert keys.tolist() == [*data(2).ravel()[:length], *[5] * (16 - length)]
    assert misses == 3 + warm


@pytest.mark.parametrize(("size", "in_place"), [(0, False), (1, False), (1, True)])
def test_an_output_can_be_the_next_input_even_if_its_graph_is_evicted(size, in_place):
    async def program(rt, stream):
        def build(stream, x):
            return Bench(rt, stream).adds(x, 1, out=x if in_place else None)

        x = await rt.to_device(np.zeros(4), "float32")
        async with graph.CompileCache(rt, stream, build, graph.Policy(cache_size=size)) as cache:
            for length in (4, 3, 3, 2):
                x = await cache.run(x=x[:length])
            await stream.synchronize()
            return await rt.read_now(x)

    assert on_stream(program).tolist() == [4, 4]


def test_padding_is_not_taken_on_trust_through_a_kernel():
    def block(b, x):
        b.stream.launch(double, x, out := b.new(x.shape))
        return out

    with pytest.raises(ValueError, match=r"can't be checked at kernel `double`.*check_padding"):
        serve(block, BUCKETS, [5])
    _, [result], _ = serve(block, BUCKETS, [5], check_padding=False)
    assert np.array_equal(result, 2 * data(5))


@pytest.mark.parametrize(
    ("block", "options", "words"),
    [
        (rows, {"axes": {}}, "buckets need `axes`"),
        (rows, {"axes": {"xx": 0}}, "unknown input 'xx'; did you mean 'x'"),
        (rows, {"axes": {"x": 2}}, "has no axis 2"),
        (rows, {"axes": {"x": (0, 1)}}, "axis 0 of `x` is 5 and axis 1 of `x` is 8"),
        (rows, {"fill": {"mask": 1}}, "unknown padded input 'mask'"),
        (lambda b, x: None, {}, "what `build` returns must be a buffer"),
        (lambda b, x: b.reshape(x, (8 * len(x),)), {}, "can't be cut off"),
    ],
)
def test_mistakes_are_named(block, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        serve(block, BUCKETS, [5], **options)
