"""What a kernel does with unwritten bytes is found by trying it, which the program can't notice."""

import itertools
import logging
import random
import tracemalloc
import zlib

import numpy as np
import pytest

import npusim
from npusim import ops
from tests.checks.common import assert_clean, fill, hazards, look, tags, the_finding, two_streams
from tests.pyacl import device_programs

KIND = "uninitialized_read"
LARGE = 1 << 18  # items: enough for only those that are used to be compared


@npusim.kernel
def front(y: npusim.Out, count, value=1):
    y[:count] = value


@npusim.kernel
def put(cache: npusim.InOut, index, value=1):
    cache[index] = value


@npusim.kernel
def twice(x: npusim.In, y: npusim.Out):
    y[:] = 2 * x


def in_place(function):
    @npusim.kernel
    def update(x: npusim.InOut):
        x[...] = function(x)

    return update


@pytest.mark.parametrize("size", [8, LARGE])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "float16", "bool"])
def test_an_output_that_a_kernel_left_is_still_unwritten(size, dtype):
    async def body(rt):
        y = rt.malloc(size, dtype)  # <made>
        rt.default_stream.launch(front, y, size - 1)  # <left>
        await rt.synchronize_device()
        assert (await rt.read_now(y[:-1])).all()
        await rt.read_now(y)  # <read>

    assert tags(the_finding(body, KIND)) == ["read", "left", "made"]


@pytest.mark.parametrize("size", [8, LARGE])
@pytest.mark.parametrize("index", [2, slice(2, 3), [2], np.arange(8) == 2, (..., 2)])
def test_a_scatter_into_fresh_memory_writes_just_its_rows(size, index):
    @npusim.kernel
    def scatter(cache: npusim.InOut):
        cache[:8][index] = 5

    def reading(row):
        async def body(rt):
            cache = rt.malloc(size, "float32")
            rt.default_stream.launch(scatter, cache)
            await rt.synchronize_device()
            await rt.read_now(cache[row])

        return body

    assert_clean(reading(2))
    the_finding(reading(3), KIND)


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 0), ("uint8", 255), ("int32", -1), ("float32", np.nan)]
)
def test_any_value_counts_as_written(dtype, value):
    async def body(rt):
        y = rt.malloc(2_000, dtype)
        rt.default_stream.launch(front, y, 1_000, value)
        rt.default_stream.launch(put, y, slice(1_000, None), value)
        rt.default_stream.launch(look, y)

    assert_clean(body)


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda x: x * 0),  # NaN stays NaN
        ("float32", lambda x: x > 0.5),
        ("float32", lambda x: x < -0.5),
        ("float32", lambda x: np.maximum(x, 0)),
        ("float32", lambda x: x.argmax()),
        ("int32", lambda x: x != 0),
        ("int32", lambda x: x | 1),
        ("int32", lambda x: x[0] - x[1]),
        ("int32", lambda x: np.arange(4)[x[0]]),
    ],
)
def test_a_result_that_changes_with_the_junk_is_a_read(dtype, function):
    async def body(rt):
        rt.default_stream.launch(in_place(function), rt.malloc(8, dtype))

    assert (KIND, "error") in [(each.kind, each.severity) for each in hazards(body)]


@pytest.mark.parametrize("function", [lambda x: x * 0, lambda x: x ^ x, np.zeros_like])
def test_a_result_that_is_the_same_for_any_junk_is_written(function):
    async def body(rt):
        rt.default_stream.launch(in_place(function), x := rt.malloc(8, "int32"))
        rt.default_stream.launch(look, x)

    assert_clean(body)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_adding_to_a_fresh_output_reads_it(dtype):
    @npusim.kernel
    def accumulate(x: npusim.In, y: npusim.Out):
        y += x[:4]

    async def body(rt):
        x, y = rt.malloc(8, dtype, name="x"), rt.malloc(4, dtype, name="y")
        rt.default_stream.launch(fill, x[:4])
        rt.default_stream.launch(accumulate, x, y)

    finding = the_finding(body, KIND)
    assert "`y`" in finding.message
    assert "`InOut`" in finding.fix


@pytest.mark.parametrize(
    ("dtype", "function"), [("float32", np.fmax), ("float32", np.fmin), ("int32", np.maximum)]
)
def test_a_running_extreme_in_a_fresh_output_reads_it(dtype, function):
    @npusim.kernel
    def extreme(y: npusim.Out):
        function(y, 5, out=y)

    async def body(rt):
        rt.default_stream.launch(extreme, rt.malloc(1, dtype))

    the_finding(body, KIND)


def test_a_kernel_may_use_part_of_an_item_of_a_large_buffer():
    @npusim.kernel
    def count(cache: npusim.InOut):
        cache.view("uint8")[:6] += 1

    async def body(rt):
        rt.default_stream.launch(count, rt.malloc(LARGE, "int32"))

    the_finding(body, KIND)


def test_a_kernels_large_table_is_changed_once():
    counts = np.zeros(LARGE)

    @npusim.kernel
    def count(y: npusim.Out):
        np.add.at(counts, [0], 1)
        y[:] = 1

    async def body(rt):
        rt.default_stream.launch(count, rt.malloc(1))

    assert (hazards(body), counts[0]) == ([], 1)


def test_a_kernel_that_logs_and_loads_no_junk_is_tried_once_and_without_a_fork(monkeypatch, caplog):
    logger, tries = logging.getLogger("kernels"), []
    monkeypatch.delattr("os.fork")
    monkeypatch.setattr(np, "note_a_try", lambda: tries.append(1), raising=False)

    @npusim.kernel
    def step(cache: npusim.InOut, out: npusim.Out):
        logger.warning("step")
        np.note_a_try()
        cache[: LARGE // 2] = 1
        np.sum(cache[: LARGE // 2], out=out, keepdims=True)

    async def body(rt):
        rt.default_stream.launch(step, rt.malloc(LARGE, "int32"), rt.malloc(1, "int32"))

    assert (hazards(body), len(tries), caplog.messages) == ([], 2, ["step"])


@pytest.mark.parametrize("size", [8, LARGE])
@pytest.mark.parametrize("past_the_end", [0, 1])
def test_attention_over_the_filled_part_of_a_cache(size, past_the_end):
    @npusim.kernel
    def step(cache: npusim.InOut, out: npusim.Out, position):
        cache.reshape(-1, 2)[position] = position
        out[0] = cache[: 2 * position + 2 + past_the_end].sum()

    async def body(rt):
        cache, out = rt.malloc(size, "float32"), rt.malloc(1, "float32")
        for position in range(3):
            rt.default_stream.launch(step, cache, out, position)
        await rt.synchronize_device()
        assert await rt.read_now(out) == 6 or past_the_end

    the_finding(body, KIND) if past_the_end else assert_clean(body)


@pytest.mark.parametrize("how", ["kernel", "operator"])
@pytest.mark.parametrize(("rows", "severity"), [(2, "warning"), (3, "error")])
def test_junk_in_padding_is_an_error_once_the_host_reads_what_was_made_of_it(how, rows, severity):
    async def body(rt):
        stream = rt.default_stream
        x, y, z = (rt.malloc((4, 2), "float32") for _ in range(3))
        stream.launch(fill, x[:2])
        for source, target in ((x, y), (y, z)):
            if how == "kernel":
                stream.launch(twice, source, target)
            else:
                ops.muls(stream, source, 2.0, out=target)
        await rt.synchronize_device()
        assert (await rt.read_now(z[:rows]))[1, 1] == 4

    the_finding(body, KIND, severity)


def test_an_operator_that_masks_the_junk_out_does_not_read_it():
    async def body(rt):
        x, out = rt.malloc(4, "float32"), rt.malloc(4, "float32")
        mask, zero = await rt.to_device([1, 1, 0, 0], "bool"), await rt.to_device([0], "float32")
        rt.default_stream.launch(fill, x[:2])
        ops.where(rt.default_stream, mask, x, zero, out=out)
        await rt.synchronize_device()
        assert (await rt.read_now(out)).tolist() == [1, 1, 0, 0]

    assert_clean(body)


def test_an_operator_of_the_users_leaves_bytes_unwritten_too():
    calls = []

    @ops.operator
    def first_row(x: npusim.In, *, out: npusim.Out):
        return {"out": (x.shape, x.dtype)}

    def prepare(p):
        p.row[...] = p.x[0]

    @first_row.algorithm(scratch=lambda p: {"row": (p.x.shape[1:], p.x.dtype)}, prepare=prepare)
    def compute(p):
        calls.append(1)
        p.out[0] = p.row

    async def body(rt):
        x, out = await rt.to_device(np.ones((2, 3)), "float32"), rt.malloc((2, 3), "float32")
        first_row(rt.default_stream, x, out=out)
        await rt.synchronize_device()
        await rt.read_now(out[0])
        await rt.read_now(out[1])  # <read>

    assert [tags(each)[0] for each in hazards(body)] == ["read"]
    assert calls == [1]


def test_a_repeated_launch_is_looked_at_while_bytes_are_unwritten():
    @npusim.kernel
    def append(cache: npusim.InOut, count: npusim.InOut):
        cache[count[0]] = 1
        count += 1

    async def body(rt):
        cache, count = rt.malloc(8, "int32"), await rt.to_device([0], "int32")
        for _ in range(6):
            rt.default_stream.launch(append, cache, count)
        rt.default_stream.launch(look, cache[:6])
        rt.default_stream.launch(look, cache[6:])  # <read>

    assert tags(the_finding(body, KIND))[0] == "read"


def nothing(y: npusim.Out):
    pass


def nothing_through_a_helper(y: npusim.Out):
    nothing(y)


@pytest.mark.parametrize("function", [nothing, nothing_through_a_helper])
@pytest.mark.parametrize(("is_fetched", "severity"), [(False, "warning"), (True, "error")])
def test_a_kernel_that_only_takes_time_writes_nothing(function, is_fetched, severity):
    async def body(rt):
        rt.default_stream.launch(npusim.kernel(function), y := rt.malloc(8))
        await rt.synchronize_device()
        await rt.read_now(y) if is_fetched else rt.default_stream.launch(look, y)

    the_finding(body, KIND, severity)


def test_a_scatter_that_a_fault_fails_has_read_nothing():
    async def body(rt):
        rt.default_stream.launch(put, rt.malloc(8), 0)
        with pytest.raises(npusim.AclError):
            await rt.synchronize_device()

    assert_clean(body, faults=[npusim.Fault("trap", kernel="put")])


def test_a_suppressed_race_hides_no_other_read_of_junk():
    async def body(rt):
        (a, b), x = two_streams(rt), rt.malloc(8)
        a.launch(fill, x[:4])
        b.launch(look, x[:4])
        await rt.synchronize_device()
        b.launch(look, x[4:])  # <read>

    assert tags(the_finding(body, KIND, suppress="race"))[0] == "read"


class Counter:
    count = 0

    def __call__(self):
        self.count += 1


@pytest.mark.parametrize("size", [8, LARGE])
def test_what_a_kernel_prints_counts_and_draws_happens_once(size, capfd):
    calls, generator, drawn = 0, np.random.default_rng(1), []

    @npusim.kernel
    def noisy(cache: npusim.InOut, seen):
        nonlocal calls
        print("ran")
        drawn.append(generator.random())
        seen["last"] += 1
        cache[calls] = drawn[-1]
        calls += 1

    async def body(rt):
        cache = rt.malloc(size, "float64")
        for _ in range(3):
            rt.default_stream.launch(noisy, cache, seen)
        await rt.synchronize_device()
        assert (await rt.read_now(cache[:3])).tolist() == drawn
        await rt.read_now(cache[3])  # <read>

    seen = {"last": 0}
    assert [tags(each)[0] for each in hazards(body)] == ["read"]
    assert (calls, seen, capfd.readouterr().out) == (3, {"last": 3}, "ran\n" * 3)
    assert drawn == np.random.default_rng(1).random(3).tolist()


@pytest.mark.parametrize("size", [8, LARGE])
def test_the_same_holds_for_files_loggers_objects_and_global_generators(size, tmp_path, capfd):
    counter, positions, path = Counter(), itertools.count(), tmp_path / "calls"
    logger = logging.Logger("kernel")
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log"))

    @npusim.kernel
    def noisy(cache: npusim.InOut):
        counter()
        print("ran", flush=True)
        logger.error("ran")
        with path.open("a") as file:
            file.write("x")
        cache[next(positions)] = random.random() + zlib.crc32(cache[:0])

    async def body(rt):
        cache = rt.malloc(size, "float64")
        for _ in range(2):
            rt.default_stream.launch(noisy, cache)
        await rt.synchronize_device()
        await rt.read_now(cache[:2])
        await rt.read_now(cache[2])  # <read>

    assert [tags(each)[0] for each in hazards(body)] == ["read"]
    handler.close()
    assert (counter.count, path.read_text(), capfd.readouterr().out) == (2, "xx", "ran\n" * 2)
    assert (tmp_path / "log").read_text() == "ran\n" * 2


def test_a_kernel_with_random_results_is_not_blamed_for_them():
    @npusim.kernel
    def noise(y: npusim.Out):
        y[:] = np.random.default_rng().integers(256, size=y.size)

    async def body(rt):
        rt.default_stream.launch(noise, y := rt.malloc(4_000, "uint8"))
        rt.default_stream.launch(look, y)

    assert hazards(body) == []


def test_a_kernel_that_can_not_be_tried_is_only_warned_of(tmp_path):
    @npusim.kernel
    def makes_a_folder(cache: npusim.InOut):
        (tmp_path / "once").mkdir()
        cache[0] = 1

    async def body(rt):
        rt.default_stream.launch(makes_a_folder, rt.malloc(8))
        await rt.synchronize_device()

    (finding,) = hazards(body)
    assert (finding.kind, finding.severity) == (KIND, "warning")
    assert "may read" in finding.message


def test_a_scatter_copies_none_of_the_rest_of_a_large_cache():
    async def body(rt):
        cache = rt.malloc((4, 1 << 16, 16), "float32")
        for position in range(4):
            if position == 1:
                tracemalloc.start()
            rt.default_stream.launch(put, cache, (slice(None), [position]))
            await rt.synchronize_device()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < cache.nbytes / 16
        await rt.read_now(cache[:, :4])

    assert hazards(body) == []


def _random_index(generator, shape):
    def part(length):
        start = generator.randrange(length)
        choices = start, slice(start, start + 3), slice(start, None, -length // 2), [start, -1]
        return generator.choice([*choices, slice(None)] if length < 9 else choices)

    return tuple(part(length) for length in shape[: generator.randint(1, len(shape))])


@pytest.mark.parametrize("rows", [5, 20_000])
@pytest.mark.parametrize("seed", range(12))
def test_generated_scatters_write_what_numpy_says_that_they_do(rows, seed):
    generator, shape = random.Random(seed), (rows, 4, 3)
    indexes = [_random_index(generator, shape) for _ in range(6)]
    expected = np.zeros(shape, "uint8")
    for number, index in enumerate(indexes):
        expected[index] = number + 1
    items = [*np.argwhere(expected)[::5], *(np.argwhere(expected) + 1) % shape][:40]

    @npusim.kernel
    def scatter(cache: npusim.InOut, first):
        for number in range(first, first + 3):
            cache[indexes[number]] = 0
            cache[indexes[number]] += number + 1

    async def body(rt):
        cache = rt.malloc(shape, "uint8")
        for first in (0, 3):
            rt.default_stream.launch(scatter, cache, first)
        await rt.synchronize_device()
        for item in map(tuple, items):
            if expected[item]:
                assert await rt.read_now(cache[item]) == expected[item]
        for item in blanks[:1]:
            await rt.read_now(cache[item])  # <read>

    blanks = [tuple(item) for item in items if not expected[tuple(item)]]
    assert [tags(each)[0] for each in hazards(body)] == ["read"] * bool(blanks)


@npusim.kernel(c_args="float *y, uint32_t n")
def packed_front(y: npusim.Out, n):
    y[:n] = 1


@npusim.model(inputs={"x": "float32[2, 2]"}, outputs={"y": "float32[2, 1]"})
def row_sums(x):
    return x.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("count", "kinds"), [(2, []), (3, [KIND])])
def test_a_stand_in_leaves_bytes_unwritten(count, kinds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = f"""
        y = empty(16)
        ok(launch("packed_front", struct.pack("PI", y, 2)))
        ok(sync())
        download(y, {count})
    """
    findings = device_programs.run(body, kernels=[packed_front]).findings
    assert [(each.kind, each.severity) for each in findings] == [(k, "error") for k in kinds]


@pytest.mark.parametrize(("rows", "severity"), [(1, "warning"), (2, "error")])
def test_a_models_result_for_an_unfilled_row_is_junk(rows, severity, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = f"""
        x, y, model = empty(16), empty(8), ok(acl.mdl.load_from_file("m.om"))
        ok(acl.rt.memset(x, 8, 0, 8))
        ok(acl.mdl.execute(model, dataset((x, 16)), dataset((y, 8))))
        download(y, {rows})
    """
    findings = device_programs.run(body, models={"m.om": row_sums}).findings
    assert [each.severity for each in findings if each.kind == KIND] == [severity]
