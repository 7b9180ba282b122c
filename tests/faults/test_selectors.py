"""Where and when a fault fires, and what is said of one that never does."""

import pytest

import npusim
from npusim import Code, Fault
from tests.engine.common import code_of, kinds, nop, only, open_stream, result, sites

NAMES = ["matmul_a", "relu", "matmul_b"]
KERNELS = [npusim.kernel(name=name, duration=1e-3)(lambda: None) for name in NAMES]


async def twelve_kernels(rt):
    """Three kernels of 1 ms on each of four streams in turn. Gives the numbers of the failed."""
    tasks = []
    for device in (0, 1):
        rt.set_device(device)
        for stream in (rt.default_stream, rt.create_stream(name=f"compute{device}")):
            for kernel in KERNELS:
                tasks.append(stream.launch(kernel))
                await code_of(stream.synchronize())
    return [number for number, task in enumerate(tasks, 1) if task.state == "failed"]


async def twelve_launches(rt):
    """The same launches, 1 ms apart. Gives the numbers of those that were refused."""
    refused, number = [], 0
    for device in (0, 1):
        rt.set_device(device)
        for stream in (rt.default_stream, rt.create_stream(name=f"compute{device}")):
            for _ in range(3):
                number += 1
                try:
                    stream.launch(nop)
                except npusim.AclError:
                    refused.append(number)
                await rt.sleep(1e-3)
    return refused


def refuse_launch(**keys):
    return Fault("call_error", call="aclrtLaunchKernel", code=207001, **keys)


def trap(**keys):
    return Fault("trap", **keys)


both_kinds = pytest.mark.parametrize(
    ("main", "make"), [(twelve_kernels, trap), (twelve_launches, refuse_launch)]
)


@both_kinds
@pytest.mark.parametrize(
    ("keys", "struck"),
    [
        ({}, [1]),
        ({"nth": 5}, [5]),
        ({"nth": 13}, []),
        ({"times": 3}, [1, 2, 3]),
        ({"nth": 5, "times": 2}, [5, 6]),
        ({"nth": 10, "times": "always"}, [10, 11, 12]),
        ({"device": 1}, [7]),
        ({"device": 0, "times": "always"}, [1, 2, 3, 4, 5, 6]),
        ({"device": 1, "nth": 2}, [8]),
        ({"stream": 1, "times": "always"}, [4, 5, 6, 10, 11, 12]),
        ({"stream": 1, "device": 1}, [10]),
        ({"stream": "compute1"}, [10]),
        ({"stream": "COMPUTE*", "nth": 4}, [10]),
        ({"stream": "default", "nth": 4}, [7]),
        ({"at": "4.5ms"}, [6]),
        ({"at": 0.0045, "times": 2}, [6, 7]),
        ({"at": "9.5ms", "times": "always"}, [11, 12]),
        ({"probability": 1}, [1]),
        ({"probability": 1, "times": 2}, [1, 2]),
        ({"probability": 0, "times": "always"}, []),
    ],
    ids=str,
)
def test_selectors(main, make, keys, struck):
    outcome = npusim.run(main, faults=make(**keys))
    assert outcome.value == struck
    assert len(outcome.faults_fired) == len(struck)
    assert ("unfired_fault" in kinds(outcome)) == (not struck)


@both_kinds
def test_probability_fires_at_its_rate_and_follows_the_seed(main, make):
    fault = make(probability=0.25, times="always")
    runs = [tuple(result(main, faults=fault, seed=seed)) for seed in range(40)]
    assert 90 < sum(map(len, runs)) < 150
    assert len(set(runs)) > 30


@both_kinds
def test_probability_with_no_seed_fires_too_and_always_alike(main, make):
    fault = make(probability=0.5, times="always")
    struck = result(main, faults=fault)
    assert 0 < len(struck) < 12
    assert result(main, faults=fault) == struck


@both_kinds
def test_each_fault_counts_for_itself(main, make):
    assert result(main, faults=[make(nth=2), make(nth=3), make(device=1)]) == [2, 3, 7]


@pytest.mark.parametrize(
    ("kernel", "struck"),
    [
        ("relu", [2, 5]),
        ("RELU", [2, 5]),
        ("matmul*", [1, 3, 4, 6]),
        ("matmul_[b-z]", [3, 6]),
        ("matmul", []),
        (KERNELS[2], [3, 6]),
    ],
    ids=str,
)
def test_kernel_is_a_name_a_glob_or_the_kernel(kernel, struck):
    assert result(twelve_kernels, faults=trap(kernel=kernel, device=0, times="always")) == struck


def test_a_stream_handle_selects_that_stream_and_no_other_of_its_id():
    async def main(rt):
        chosen = open_stream(rt)
        rt.inject(trap(stream=chosen))
        rt.set_device(1)
        other = rt.create_stream()
        other.launch(nop)
        first = await code_of(other.synchronize())
        rt.set_device(0)
        chosen.launch(nop)
        return first, await code_of(chosen.synchronize())

    assert result(main) == (0, 507035)


@pytest.mark.parametrize(("core", "code"), [("vector", 507035), ("cube", 507015), ("cpu", 507018)])
def test_a_traps_code_follows_the_core_and_the_kernel_does_not_run(core, code):
    ran = []

    async def main(rt):
        stream = open_stream(rt)
        stream.launch(npusim.kernel(core=core)(lambda: ran.append(True)))
        return await code_of(stream.synchronize())

    assert (result(main, faults=trap()), ran) == (code, [])


def test_a_trap_counts_only_kernels():
    async def main(rt):
        stream = open_stream(rt)
        tasks = [stream.memset(rt.malloc(8), 0), stream.host_func(int), stream.launch(nop)]
        await code_of(stream.synchronize())
        return [task.state for task in tasks]

    assert result(main, faults=trap()) == ["done", "done", "failed"]


@pytest.mark.parametrize("seed", [None, *range(8)])
@pytest.mark.parametrize(("noticed", "told_by"), [("at_once", "launch"), ("at_sync", "sync")])
def test_noticed_pins_which_call_tells_the_host(noticed, told_by, seed):
    async def main(rt):
        stream = open_stream(rt, failure_mode="stop")
        stream.launch(nop)
        await rt.sleep(1)
        try:
            stream.launch(nop)
        except npusim.AclError:
            return "launch"
        return await code_of(stream.synchronize()) and "sync"

    assert result(main, faults=trap(noticed=noticed), seed=seed) == told_by


@pytest.mark.parametrize(
    "code",
    [207001, "207001", Code(207001), "ACL_ERROR_RT_MEMORY_ALLOCATION", "rt_memory_allocation"],
    ids=repr,
)
def test_a_call_error_returns_its_code_and_the_call_has_no_effect(code):
    async def main(rt):
        rt.set_device(0)
        before = rt.mem_info()
        with pytest.raises(npusim.AclError) as caught:
            rt.malloc(1 << 20)
        assert rt.mem_info() == before
        rt.free(rt.malloc(1 << 20))
        return caught.value.code, caught.value.call, rt.get_last_error()

    fault = Fault("call_error", call="aclrtmalloc", code=code)
    assert result(main, faults=fault) == (207001, "aclrtMalloc", 207001)


@pytest.mark.parametrize(
    ("call", "struck"),
    [
        ("aclrtSynchronizeStream", ["aclrtSynchronizeStream"]),
        ("*SynchronizeStream*", ["aclrtSynchronizeStream", "aclrtSynchronizeStreamWithTimeout"]),
    ],
)
def test_call_is_a_name_or_a_glob(call, struck):
    async def main(rt):
        stream = open_stream(rt)
        await code_of(stream.synchronize())
        await code_of(stream.synchronize(timeout=1))

    outcome = npusim.run(main, faults=Fault("call_error", call=call, code=507000, times="always"))
    assert [fired.target for fired in outcome.faults_fired] == struck


def test_a_fired_fault_is_recorded_with_the_line_that_it_struck():
    outcome = npusim.run(twelve_kernels, faults=trap(kernel="relu", stream="compute1"))
    [fired] = outcome.faults_fired
    assert (fired.kind, fired.target) == ("trap", "relu")
    assert (fired.device, fired.stream, fired.task, fired.file) == (1, 1, 2, __file__)
    assert outcome.log.filter("fault") == [fired]


def test_inject_counts_from_then_on_and_spares_what_is_queued():
    async def main(rt):
        stream = open_stream(rt)
        tasks = [stream.launch(kernel) for kernel in KERNELS]
        rt.inject(trap(nth=2))
        tasks += [stream.launch(kernel) for kernel in KERNELS]
        await code_of(stream.synchronize())
        return [task.id for task in tasks if task.state == "failed"]

    assert result(main) == [5]


def test_inject_takes_plans_and_lists(tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text('[[fault]]\nkind = "trap"\nnth = 4')

    async def main(rt):
        rt.inject([plan, trap(nth=2)])
        return await twelve_kernels(rt)

    assert result(main, faults=trap()) == [1, 2, 4]


@pytest.mark.parametrize(
    ("fault", "why", "fix"),
    [
        (trap(kernel="rely"), "matched nothing", "did you mean kernel 'relu'"),
        (trap(kernel="zzz"), "matched nothing", "name a kernel or call that ran"),
        (trap(device=5), "matched nothing", "a device below 2"),
        (trap(kernel="relu", nth=9), "matched 4 times", "lower `nth` to 4"),
        (trap(at="1h"), "matched 12 times", "lower `at`"),
        (trap(probability=1e-9), "matched 12 times", "raise `probability`"),
        (Fault("call_error", call="aclrtFree", code=207002), "matched nothing", "call that ran"),
    ],
    ids=str,
)
def test_a_fault_that_never_fired_says_why_and_what_ran(fault, why, fix):
    outcome = npusim.run(twelve_kernels, faults=fault)
    finding = only(outcome, "unfired_fault")
    assert outcome.ok
    for part in (repr(fault), why, "matmul_a, relu, matmul_b", "aclrtSynchronizeStream"):
        assert part in finding.message
    assert fix in finding.fix


@pytest.mark.parametrize(
    ("fault", "name", "fix"),
    [
        (Fault("uce", buffer="weights"), "w", "name a buffer on which it could have struck: w"),
        (Fault("uce", buffer="weights"), None, "give the buffer `name='weights'` where it is made"),
        (Fault("uce", stream="rank1"), "w", "name a stream on which it could have struck: rank0"),
    ],
    ids=str,
)
def test_a_fault_with_the_wrong_name_is_told_the_names_that_there_were(fault, name, fix):
    async def main(rt):
        rt.set_device(0)
        async with rt.malloc(4, name=name) as buffer, rt.create_stream(name="rank0") as stream:
            stream.memset(buffer, 0)

    assert only(npusim.run(main, faults=fault), "unfired_fault").fix == fix


def test_a_fault_injected_too_late_is_told_so():
    async def main(rt):
        await twelve_kernels(rt)
        rt.inject(trap(kernel="relu"))

    finding = only(npusim.run(main), "unfired_fault")
    assert sites(finding) == [('rt.inject(trap(kernel="relu"))', "injects it")]
    assert "before the launch" in finding.fix


def test_a_fault_whose_kernel_was_skipped_is_told_so():
    async def main(rt):
        stream = open_stream(rt, failure_mode="stop")
        for kernel in KERNELS:
            stream.launch(kernel)
        await code_of(stream.synchronize())

    outcome = npusim.run(main, faults=[trap(), trap(kernel="relu")])
    assert "skipped" in only(outcome, "unfired_fault").fix


def test_each_unfired_fault_has_its_warning():
    faults = [trap(kernel="a"), trap(kernel="b")]
    assert kinds(npusim.run(lambda rt: None, faults=faults)) == ["unfired_fault"] * 2
    assert kinds(npusim.run(lambda rt: rt.inject(faults))) == ["unfired_fault"] * 2
