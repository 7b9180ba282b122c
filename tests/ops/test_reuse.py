"""The workspace pool and the plan cache (O6, O9)."""

import pytest

import npusim
from npusim import ops
from tests.ops.programs import SHARED, clean, items, kinds, product, run, sources


async def through(rt, pool, streams, rounds=1):
    """A product on each stream in turn, with nothing but the pool to order them."""
    work = []
    for fill, stream in enumerate(streams * rounds, 1):
        left, right, out = await product(rt, fill)
        work.append((stream, out, *ops.matmul.plan(left, right, out=out)))
    for stream, _, size, executor in work:
        with pool.borrow(stream, size) as workspace:
            executor.launch(workspace, stream)
    await rt.synchronize_device()
    for fill, (_, out, _, _) in enumerate(work, 1):
        assert await items(rt, out) == [fill * SHARED]


@pytest.mark.parametrize(("limit", "growths"), [(None, 3), ("2KB", 2), (1024, 1)])
def test_O6_the_pool_is_safe_across_streams_under_every_schedule_tried(limit, growths):
    async def main(rt):
        rt.set_device(0)
        async with ops.WorkspacePool(rt, limit) as pool:
            await through(rt, pool, [rt.create_stream() for _ in range(3)], rounds=2)
            assert (pool.growths, pool.nbytes) == (growths, growths * 1024)
        await rt.reset_device(0)

    found = npusim.explore(main, schedules=25)
    assert (found.findings, found.runs) == ([], 25)


def test_O6_the_pool_shares_when_memory_runs_out():
    async def body(rt, stream):
        async with ops.WorkspacePool(rt) as pool:
            await through(rt, pool, [stream])
            other = rt.create_stream()
            rt.inject(npusim.Fault("out_of_memory"))
            with pool.borrow(other, 1024):
                return pool.growths

    outcome = clean(body)
    assert (outcome.value, len(outcome.faults_fired)) == (1, 1)


def test_the_pool_lends_a_block_to_one_borrower_at_a_time():
    async def body(rt, stream):
        async with ops.WorkspacePool(rt, "1MB") as pool:
            with pool.borrow(stream, 64) as one, pool.borrow(stream, 64) as two:
                assert one.address != two.address
            with pool.borrow(stream, 64) as again, pool.borrow(stream, 0) as nothing:
                assert (again.address, nothing) == (one.address, None)
            with pytest.raises(npusim.AclError, match="limit"), pool.borrow(stream, 1 << 20):
                pass
        free, total = rt.mem_info()
        return total - free

    assert clean(body).value == 0


def test_the_pool_outlives_a_reset():
    async def main(rt):
        async with ops.WorkspacePool(rt, 1024) as pool:
            for _ in range(2):
                rt.set_device(0)
                await through(rt, pool, [rt.create_stream(), rt.create_stream()])
                await rt.reset_device(0)
            return pool.growths, pool.nbytes

    outcome = npusim.run(main, logger=False)
    assert (outcome.findings, outcome.value) == ([], (2, 0))


def test_the_pool_allocates_only_in_the_streams_own_context():
    async def body(rt, stream):
        pool = ops.WorkspacePool(rt)
        rt.set_device(1)
        with pytest.raises(npusim.AclError) as caught, pool.borrow(stream, 64):
            pass
        return caught.value.code, pool.nbytes

    assert run(body).value == (107003, 0)


def test_the_block_of_a_destroyed_context_passes_to_the_next():
    async def body(rt, stream):
        async with ops.WorkspacePool(rt, 1024) as pool:
            for _ in range(2):
                async with rt.create_context(0):
                    await through(rt, pool, [rt.create_stream(), rt.create_stream()])
            rt.set_device(0)
        return pool.growths

    assert clean(body).value == 1


def test_one_pool_serves_two_devices():
    async def main(rt):
        async with ops.WorkspacePool(rt, 2048) as pool:
            streams = []
            for device in (0, 1):
                rt.set_device(device)
                streams.append([rt.create_stream(), rt.create_stream()])
                await through(rt, pool, streams[device][:1])
            for device in (0, 1):
                rt.set_device(device)
                await through(rt, pool, streams[device])
        for device in (0, 1):
            await rt.reset_device(device, force=True)
        return pool.growths

    outcome = npusim.run(main, logger=False)
    assert (outcome.findings, outcome.value) == ([], 2)


def test_O9_the_cache_plans_once_for_each_signature():
    async def body(rt, stream):
        async with ops.PlanCache(rt, size=2) as cache:
            outs = []
            for fill, rows in enumerate([8, 8, 64, 8, 16, 64], 1):
                left, right, out = await product(rt, fill, rows)
                cache.run(ops.matmul, stream, left, right, out=out)
                outs.append(out)
        assert [await items(rt, out) for out in outs] == [[n * SHARED] for n in range(1, 7)]
        return cache.hits, cache.misses, cache.evictions, cache.growths

    outcome = clean(body)
    assert outcome.value == (2, 4, 2, 2)
    assert len(outcome.log.filter(name="aclnnMatmulGetWorkspaceSize")) == 4


def test_O9_a_hit_on_the_same_buffers_costs_the_host_one_call():
    async def body(rt, stream):
        left, right, out = await product(rt)
        async with ops.PlanCache(rt) as cache:
            times = []
            for _ in range(2):
                start = rt.now
                cache.run(ops.matmul, stream, left, right, out=out)
                times.append(rt.now - start)
            return times

    miss, hit = clean(body).value
    assert hit == pytest.approx(2e-6)
    assert miss > 10 * hit


def test_O9_settings_strides_and_a_forced_algorithm_are_part_of_the_signature():
    async def body(rt, stream):
        x, out = await rt.to_device([[1, 2], [3, 4]], "float32"), rt.malloc((2, 2), "float32")
        seen = []
        async with ops.PlanCache(rt) as cache:
            for view, factor in [(x, 2), (x, 3), (x.T, 3), (x, 2)]:
                cache.run(ops.muls, stream, view, factor, out=out)
                await stream.synchronize()
                seen.append((await rt.read_now(out))[0].tolist())
            for algorithm in ("plain", "split"):
                cache.run(ops.matmul, stream, x, x, out=out, algorithm=algorithm)
        return seen, cache.hits

    outcome = clean(body)
    assert outcome.value == ([[2, 4], [3, 6], [3, 9], [2, 4]], 1)
    launches = outcome.log.filter(name="aclnnMatmul")
    assert [call.detail["algorithm"] for call in launches] == ["plain", "split"]


def test_findings_through_the_cache_are_at_the_programs_lines():
    async def body(rt, stream):
        left, right, out = await product(rt)
        cache = ops.PlanCache(rt)
        cache.run(ops.matmul, stream, left, right, out=out)
        await rt.read_now(out)
        await stream.synchronize()

    outcome = run(body)
    assert kinds(outcome) == ["leak", "race"]
    assert "cache.run" in sources(outcome, "leak")[0]
    assert any("cache.run" in line for line in sources(outcome, "race"))
    files = {record.file for record in outcome.log.filter("call") if "Matmul" in record.name}
    assert files == {__file__}


def test_closing_releases_everything_and_raises_the_streams_error():
    async def body(rt, stream):
        left, right, out = await product(rt)
        before = rt.mem_info()
        with pytest.raises(npusim.AclError, match="507015"):
            async with ops.PlanCache(rt) as cache:
                cache.run(ops.matmul, stream, left, right, out=out)
        return rt.mem_info() == before

    assert clean(body, faults=npusim.Fault("trap", kernel="matmul")).value


def test_an_executor_that_cannot_be_destroyed_keeps_no_workspace_alive():
    async def body(rt, stream):
        left, right, out = await product(rt)
        before = rt.mem_info()
        with pytest.raises(npusim.AclError, match="aclDestroyAclOpExecutor"):
            async with ops.PlanCache(rt) as cache:
                cache.run(ops.matmul, stream, left, right, out=out)
        return rt.mem_info() == before

    fault = npusim.Fault("call_error", call="aclDestroyAclOpExecutor", code=507000)
    assert run(body, faults=fault).value


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda rt, s, x: ops.PlanCache(s), "ops.PlanCache(rt"),
        (lambda rt, s, x: ops.WorkspacePool(1024), "ops.WorkspacePool(rt"),
        (lambda rt, s, x: ops.PlanCache(rt, size=0), "at least 1"),
        (lambda rt, s, x: ops.PlanCache(rt).run(s, ops.add, x, x, out=x), "an operator first"),
        (lambda rt, s, x: ops.PlanCache(rt).run(ops.add, s, x, out=x), "`other` is missing"),
        (lambda rt, s, x: ops.WorkspacePool(rt).borrow(64, s).__enter__(), "(stream, size)"),
        (lambda rt, s, x: ops.WorkspacePool(rt).borrow(s, -1).__enter__(), "size must be at"),
    ],
)
def test_a_slip_says_what_to_write(mistake, words):
    async def body(rt, stream):
        mistake(rt, stream, rt.malloc(4, "float32"))

    assert words in str(run(body).error)
