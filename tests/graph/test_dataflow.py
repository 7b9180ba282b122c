"""Reused buffers, views, opaque tasks, streams and the plan of memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npusim
from npusim import graph, ops
from tests.graph.programs import Bench, attention, both, double, linear
from tests.ops.tensors import examples, on_stream


def test_a_buffer_that_is_reused_and_written_in_place_holds_several_values():
    def program(b):
        x, scratch, out = b.input(8, 16), b.new((8, 16)), b.new((8, 16))
        for source, target in ((x, out), (out, x)):
            b.matmul(source, b.input(16, 16, scale=0.25), out=scratch)
            b.add(scratch, b.input(16), out=scratch)
            b.tanh(scratch, out=target)
        return x

    assert both(program, replays=3).assert_same().kernels == ["linear", "linear"]


def test_state_that_the_next_replay_reads_is_kept_though_it_is_no_output():
    def program(b):
        state = b.input(4)
        out = b.muls(state, 2)
        b.adds(state, 1, out=state)
        return out

    assert both(program, replays=3).assert_same(0).kernels == ["muls", "adds"]


def test_kernels_and_copies_are_kept_in_their_order():
    def program(b):
        doubled, copy = b.new((8, 16)), b.new((8, 16))
        b.stream.launch(double, b.relu(linear(b)), doubled)
        b.stream.memcpy(copy, doubled)
        b.stream.memset(copy[0], 0)
        return linear(b, copy)

    kernels = both(program).assert_same().kernels
    assert kernels == ["linear", "double", "memcpy", "memset", "linear"]


def test_a_kernel_that_writes_only_some_of_its_output_leaves_the_rest():
    @npusim.kernel(duration=1e-6)
    def mark(y: npusim.Out):
        y[0] = 5

    def program(b):
        b.stream.launch(mark, doubled := b.muls(b.input(3, values=[1, 2, 3]), 2))
        return b.adds(doubled, 1)

    assert both(program).after[0].tolist() == [6, 5, 7]


@pytest.mark.parametrize(("adds", "sums"), [(False, [3, 4]), (True, [5, 7])])
def test_an_operator_that_updates_its_output_keeps_its_address(adds, sums):
    @ops.operator
    def put(row: npusim.In, *, out: npusim.Out):
        return {"out": (out.shape, row.dtype)}

    @put.algorithm()
    def compute(p):
        p.out[1] = p.row + p.out[1] if adds else p.row

    def program(b):
        put(b.stream, b.input(2, values=[1, 2]), out=(keys := b.input(3, 2, values=1)))
        return b.reduce_sum(keys, 0, shape=(2,))

    assert both(program, replays=2).after[0].tolist() == sums


def test_outputs_of_which_the_graph_writes_none_are_refused():
    with pytest.raises(AssertionError, match="graph 1 writes none of `outputs`"):
        both(lambda b: (b.relu(b.input(4)), b.input(4))[1])


def test_results_that_are_joined_in_one_buffer_stay_there():
    def program(b):
        joined = b.new((8, 32))
        b.relu(linear(b), out=joined[:, :16])
        b.tanh(linear(b), out=joined[:, 16:])
        return b.softmax(joined)

    assert both(program).assert_same().kernels == ["linear", "linear", "softmax"]


def test_with_no_outputs_named_every_buffer_is_one():
    def program(b):
        return (hidden := linear(b)), b.relu(hidden)

    result = both(program, named=False).assert_same(0)
    assert result.applied == []
    assert "no `outputs` were named" in result.report.near_misses[0].reason


def test_what_no_output_needs_is_dropped_and_listed():
    result = both(lambda b: (b.exp(b.tanh(x := b.input(4))), b.relu(x))[1])
    assert result.kernels == ["relu"]
    assert [note.operator for note in result.report.unused] == ["tanh", "exp"]


def test_temporaries_share_memory():
    def program(b):
        x = b.input(64, 64)
        for _ in range(20):
            x = b.tanh(x)
        return x

    size, reused = 64 * 64 * 4, both(program).assert_same(0).report
    apart = both(program, graph.Policy(reuse_memory=False)).assert_same(0).report
    assert reused.before.peak_memory == 21 * size
    assert (reused.after.peak_memory // size, apart.after.peak_memory // size) == (4, 21)


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
def test_streams_keep_their_overlap_and_their_order(seed):
    def program(b):
        side, fork, join = b.rt.create_stream(), *(b.rt.create_event("ex") for _ in "fj")
        shared = b.relu(linear(b))
        b.exp(shared)  # dropped, and yet what the other stream waits for
        b.stream.record(fork)
        side.wait(fork)
        other = Bench(b.rt, side)
        other.filled = b.filled
        theirs, ours = other.tanh(other.exp(linear(other, shared))), b.tanh(b.exp(shared))
        side.record(join)
        b.stream.wait(join)
        return b.mul(ours, theirs)

    result = both(program, replays=2, seed=seed).assert_same()
    assert sorted(result.applied) == ["matmul_bias", "matmul_bias_activation"]


def test_M9_pages_that_are_mapped_twice_are_not_taken_for_two_buffers():
    async def program(rt, stream):
        pages, b = rt.malloc_physical(64), Bench(rt, stream)
        one, other = rt.reserve((4, 4), "float32"), rt.reserve((4, 4), "float32")
        rt.map(one, pages)
        rt.map(other, pages)
        x = await rt.to_device(np.ones((4, 4)), "float32")
        with stream.capture() as captured:
            b.muls(x, 3, out=one)
            out = b.adds(other, 1)
        graph.optimize(captured, outputs=out)[0].launch(stream)
        await stream.synchronize()
        return await rt.read_now(out)

    assert (on_stream(program) == 4).all()


def test_the_original_and_its_temporaries_can_go_and_nothing_leaks():
    async def main(rt):
        rt.set_device(0)
        free = rt.mem_info()[0]
        with await rt.to_device(np.ones(4), "float32") as x, rt.malloc(4, "float32") as out:
            async with rt.create_stream() as stream:
                with rt.malloc(4, "float32") as scratch:
                    with stream.capture() as captured:
                        ops.adds(stream, x, 1, out=scratch)
                        ops.mul(stream, scratch, scratch, out=out)
                    optimized, _ = graph.optimize(captured, outputs=[out])
                    await captured.destroy()
                async with optimized:
                    optimized.launch(stream)
                    await stream.synchronize()
            return (await rt.read_now(out)).tolist(), free

    outcome = npusim.run(main, logger=False)
    assert (outcome.findings, outcome.value[0]) == ([], [4.0] * 4)


def test_a_fault_can_aim_at_a_fused_operator():
    with pytest.raises(AssertionError, match="kernel `attention`"):
        both(attention, faults=npusim.Fault("trap", kernel="attention"))


def test_constants_are_transposed_once_and_may_not_be_written():
    def program(b):
        return b.matmul(b.input(8, 16), b.permute(b.input(4, 16), (1, 0)))

    def weight(b):
        return b.filled[1][0]

    assert both(program, constants=weight).assert_same().kernels == ["matmul"]
    with pytest.raises(AssertionError, match="named as a constant, but kernel `relu` writes it"):
        both(lambda b: b.relu(b.input(4), out=b.input(4)), constants=weight)


@pytest.mark.parametrize(("waits", "kinds"), [(True, []), (False, ["race"])])
def test_a_constant_that_is_still_being_written_is_a_race(waits, kinds):
    async def main(rt):
        rt.set_device(0)
        upload, stream = rt.create_stream(), rt.create_stream()
        b, weight = Bench(rt, stream), rt.malloc((4, 4), "float32")
        upload.memset(weight, 0)
        if waits:
            await upload.synchronize()
        with stream.capture() as captured:
            out = b.matmul(b.input(4, 4), b.exp(weight))
        graph.optimize(captured, outputs=out, constants=weight)
        await rt.reset_device(0)

    assert [finding.kind for finding in npusim.run(main, logger=False).findings] == kinds


SIDE = 4


def generated(b, moves):
    """Operators on square tensors, which write new buffers, old ones, their inputs and views."""
    pool = [b.input(SIDE, SIDE) for _ in range(3)]
    vector, event = b.input(SIDE), b.rt.create_event("ex")
    streams = [b.stream, b.rt.create_stream(), b.rt.create_stream()]

    def move_to(stream):
        b.stream.record(event)
        stream.wait(event)
        b.stream = stream

    for kind, first, second, view, target in moves:
        x, y = pool[-1 - first % len(pool)], pool[second % len(pool)]
        x = {1: x.T, 2: x[::-1]}.get(view, x)
        out = None if target >= 2 * len(pool) else pool[target // 2]
        out = out.T if out is not None and target % 4 == 1 else out
        match kind:
            case "linear":
                result = b.tanh(b.add(b.matmul(x, y), vector), out=out)
            case "attention":
                result = b.matmul(
                    b.softmax(b.muls(b.matmul(x, b.permute(y, (1, 0))), 0.2)), y, out=out
                )
            case "norm":
                result = b.layer_norm(x, SIDE, eps=0.5, out=out)
            case "rms":
                result = b.rms_norm(x, vector, 0.5, out=out)
            case "permute":
                result = b.permute(x, (1, 0), out=out)
            case "reshape":
                result = b.reshape(b.tanh(b.reshape(x, (2, 8))), (SIDE, SIDE), out=out)
            case "row":
                result = y
                b.sigmoid(x[0], out=y[1] if view else y[:, 1])
            case "kernel":
                b.stream.launch(double, x, result := b.new((SIDE, SIDE)) if out is None else out)
            case "copy":
                b.stream.memcpy(result := b.new((SIDE, SIDE)), y)
            case "host":
                b.stream.host_func(lambda: None)
                continue
            case "stream":
                move_to(streams[second % 3])
                continue
            case "add":
                result = b.add(x, y, out=out)
            case "matmul":
                result = b.matmul(b.tanh(x), y, out=out)
            case _:
                result = getattr(b, kind)(x, out=out)
        if out is None and result is not y:
            pool.append(result)
    move_to(streams[0])
    return pool


KINDS = ["add", "matmul", "norm", "tanh", "permute"] * 2
KINDS += [
    "linear",
    "attention",
    "rms",
    "reshape",
    "row",
    "kernel",
    "copy",
    "host",
    "relu",
    "stream",
]
MOVES = st.tuples(
    st.sampled_from(KINDS),
    st.sampled_from([0, 0, 0, 0, 1, 2]),
    st.integers(0, 20),
    st.integers(1, 12),
    st.integers(0, 40),
)
POLICIES = [
    (graph.Policy(), 1e-4),
    (graph.Policy(layout=False, force=True), 1e-4),
    (graph.Policy(precision="float16", force=True), 5e-2),
]


def test_X5_on_generated_graphs_optimizing_never_changes_an_output():
    applied = set()

    @examples(40)
    @given(st.lists(MOVES, min_size=4, max_size=14), st.integers(0, 20), st.sampled_from(POLICIES))
    def check(moves, other, choice):
        def program(b):
            pool = generated(b, moves)
            return pool[-1], pool[other % len(pool)]

        policy, tolerance = choice
        result = both(program, policy, replays=1 if tolerance > 1e-3 else 2).assert_same(tolerance)
        assert [note for note in result.report.rejected if note.table != "precision"] == []
        applied.update(result.applied)

    check()
    assert len(applied) >= 8, "the graphs must give the rules something to do"
