"""The `npu` fixture, `@npusim.test` and `--npu-replay`, as a project that uses them sees them."""

import importlib.util
import re
import shlex

import pytest

import npusim

COMBINATIONS = """
@pytest.fixture
def seven():
    yield 7

async def test_fixture(seven, npu):
    await npu.sleep(seven)
    assert isinstance(npu, npusim.Runtime) and npu.now >= 7

@npusim.test
async def test_bare(rt):
    await rt.checkpoint()

class TestMethods:
    @pytest.fixture(autouse=True)
    def remember(self):
        self.remembered = True

    @pytest.mark.parametrize("n", [1, 2])
    async def test_fixture(self, n, npu):
        assert self.remembered and npu.now < 1e-3

    @pytest.mark.parametrize("n", [1, 2])
    @npusim.test(schedules=3)
    async def test_explored(self, rt, n, seven):
        assert self.remembered and seven == 7 and rt.device_count == 2

    @pytest.mark.parametrize("n", [1, 2])
    @settings(max_examples=3)
    @given(st.integers(1, 9))
    async def test_given(self, npu, n, seconds):
        assert npu.now < 1e-3
        await npu.sleep(seconds)

    @pytest.mark.parametrize("n", [1, 2])
    @settings(max_examples=3)
    @given(st.integers(1, 9))
    @npusim.test(schedules=3)
    async def test_given_above(self, rt, n, seconds):
        await rt.sleep(seconds)

    @pytest.mark.parametrize("n", [1, 2])
    @settings(max_examples=3)
    @npusim.test(schedules=3)
    @given(st.integers(1, 9))
    async def test_given_below(self, rt, n, seconds):
        await rt.sleep(seconds)

async def test_that_races(npu):
    await race(npu)
"""
NEIGHBOURS = {
    "alone": ((), ()),
    "trio": (["trio"], ()),
    "trio_mode": (["trio"], ["-otrio_mode=true"]),
}
if importlib.util.find_spec("pytest_asyncio"):
    SCOPE = "-oasyncio_default_fixture_loop_scope=function"
    NEIGHBOURS["asyncio"] = ["asyncio"], ["-oasyncio_mode=auto", SCOPE]
if importlib.util.find_spec("anyio"):
    NEIGHBOURS["anyio"] = ["anyio"], ()

STYLES = pytest.mark.parametrize("style", ["", "@npusim.test(schedules=3)"], ids=["one", "many"])


def replay_arguments(result):
    words = shlex.split(re.findall(r"replay: (.*)", result.stdout.str())[0])
    return words[words.index("pytest") + 1 :]


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_it_combines_with_fixtures_classes_parameters_and_given(project, neighbour):
    plugins, args = NEIGHBOURS[neighbour]
    result = project(COMBINATIONS, *args, plugins=plugins)
    result.assert_outcomes(passed=12, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*error[[]race]*",
            "*test_it.py:*one.launch(fill, y)*",
            "*replay: *pytest test_it.py::test_that_races --npu-replay=1:n:*",
        ]
    )


@pytest.mark.parametrize("header", ["", "pytestmark = pytest.mark.trio"])
def test_it_shares_a_module_with_trio_tests_and_fixtures(project, header):
    source = f"""
    import trio
    {header}

    @pytest.fixture
    async def seven():
        await trio.sleep(0)
        yield 7

    async def test_of_trio(seven):
        await trio.sleep(0)

    @pytest.mark.npu(devices=7)
    async def test_fixture(npu, seven):
        assert npu.device_count == seven

    @npusim.test(schedules=3)
    async def test_explored(rt, seven):
        await race(rt)

    @pytest.mark.parametrize("n", [1, 2])
    @given(st.booleans())
    async def test_given(npu, n, flag):
        assume(flag)
        await npu.sleep(n)
    """
    result = project(source, f"-otrio_mode={not header}", plugins=["trio"])
    result.assert_outcomes(passed=4, failed=1)
    result.stdout.fnmatch_lines(["*error[[]race]*", "*::test_explored --npu-replay=*"])


@STYLES
def test_pytests_own_outcomes_are_as_usual(project, style):
    bodies = {
        "skip": "pytest.skip('not today')",
        "xfail": "pytest.xfail('known')",
        "fail": "pytest.fail('gave up')",
        "bare_fail": "pytest.fail('plainly', pytrace=False)",
        "assert": "assert [1, 2] == [1, 3]",
        "raises": "with pytest.raises(npusim.AclError): npu.malloc(1)",
        "unraised": "with pytest.raises(KeyError): pass",
        "thread": "await npu.spawn(lambda: {}['key']).join()",
        "call": "npu.set_device(9)",
    }
    source = "".join(f"{style}\nasync def test_{k}(npu):\n    {v}\n" for k, v in bodies.items())
    source += f"@pytest.mark.xfail(raises=KeyError)\n{style}\nasync def test_m(npu): {{}}[0]"
    result = project(source, "-rs")
    result.assert_outcomes(skipped=1, xfailed=2, failed=6, passed=1)
    result.stdout.fnmatch_lines(
        [
            "E*Failed: gave up",
            "plainly",
            "*::test_bare_fail --npu-replay=*",
            ">*assert [[]1, 2] == [[]1, 3]",
            "E*At index 1 diff: 2 != 3",
            "*::test_assert --npu-replay=*",
            "E*DID NOT RAISE*",
            "E*KeyError: 'key'",
            ">*npu.set_device(9)",
            "SKIPPED*test_it.py:*: not today",
        ]
    )
    assert not re.search(r"npusim[/\\]\w+[/\\]\w+\.py", result.stdout.str())


@STYLES
def test_a_warning_is_shown_and_passes(project, style):
    result = project(f"{style}\nasync def test_x(npu):\n    npu.set_device(0); npu.malloc(1)")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*= npusim warnings =*", "test_it.py::test_x", "warning[[]leak]*"])


def test_a_warning_fails_every_sort_of_test_if_that_is_asked_for(project):
    source = """
    async def test_once(npu):
        npu.set_device(0); npu.malloc(1)

    @npusim.test(schedules=3)
    async def test_explored(rt):
        rt.set_device(0); rt.malloc(1)

    def test_pyacl(acl):
        acl.init(); acl.rt.set_device(0); acl.rt.malloc(8, 0)

    async def test_clean(npu):
        npu.set_device(0)
    """
    result = project(source, "--npu-strict")
    result.assert_outcomes(failed=3, passed=1)
    result.stdout.fnmatch_lines(
        ["*found warnings*", "*warning[[]leak]*", "*replay: * --npu-strict --npu-replay=*"]
    )


def test_the_closest_marker_gives_each_option(project):
    source = """
    pytestmark = pytest.mark.npu(devices=3, faults=npusim.Fault("device_start"))

    @pytest.mark.parametrize("n", [4, pytest.param(5, marks=pytest.mark.npu(devices=5))])
    @pytest.mark.npu(devices=4)
    async def test_fixture(npu, n):
        assert npu.device_count == n
        with pytest.raises(npusim.AclError):
            npu.set_device(0)

    @npusim.test(schedules=2, devices=6)
    async def test_explored(rt):
        assert rt.device_count == 6
        with pytest.raises(npusim.AclError):
            rt.set_device(0)
    """
    project(source).assert_outcomes(passed=3)


def test_a_modules_devices_count(project):
    source = "DEVICES = 4\nasync def test_x(npu): assert npu.device_count == 4"
    project(source).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("def test_x(npu): pass", "write `async def test_x(npu)`"),
        ("def test_x(request): request.getfixturevalue('npu')", "write `async def test_x(npu)`"),
        (
            "@pytest.fixture\ndef pool(npu): pass\nasync def test_x(npu, pool): pass",
            "`async def make_pool(npu)`",
        ),
        ("@npusim.test\nasync def test_x(rt, npu): pass", "drop `npu`"),
        ("@npusim.test\ndef test_x(rt): pass", "write `async def test_x(rt)`"),
        ("@npusim.test\nasync def test_x(): pass", "write `async def test_x(rt)`"),
        ("@npusim.test(200)\nasync def test_x(rt): pass", "name each option"),
        ("@npusim.test(stratgy='pct')\nasync def test_x(rt): pass", "'strategy'"),
        ("@pytest.mark.npu(7)\nasync def test_x(npu): pass", "name each option"),
        ("@pytest.mark.npu(seeed=7)\nasync def test_x(npu): pass", "'seed'"),
        ("@pytest.mark.npu(schedules=9)\nasync def test_x(npu): pass", "npusim.test(schedules=9)"),
    ],
)
def test_a_mistake_says_what_to_write(project, source, advice):
    result = project(source, "--tb=short")
    assert result.ret != 0
    assert advice in result.stdout.str()


def test_what_is_not_ours_is_left_alone(project):
    source = """
    from npusim import test

    class TestOwnFixture:
        @pytest.fixture
        def npu(self):
            return "mine"

        async def test_x(self, npu):
            assert npu == "mine"

    @pytest.mark.parametrize("npu", ["mine"])
    async def test_own_parameter(npu):
        assert npu == "mine"
    """
    project(source, "-otrio_mode=true", plugins=["trio"]).assert_outcomes(passed=2)


def test_the_printed_command_replays_the_failure_once(project):
    source = """
    class TestOrder:
        @pytest.mark.parametrize("label", ["it's $HOME; [a b]", "other"])
        @npusim.test(seed=3, faults=npusim.Fault("trap"))
        async def test_x(self, rt, label):
            assert await order(rt) == "ab" or label == "other"
    """
    found = project(source)
    found.assert_outcomes(failed=1, passed=1)
    found.stdout.fnmatch_lines(["*it happens when*", "*output of the failing run:", "*order: ba"])
    found.stdout.no_fnmatch_line("*order: ab")

    again = project(None, *replay_arguments(found))
    again.assert_outcomes(failed=1)
    assert [line for line in again.outlines if line.startswith("order:")] == ["order: ba"]
    assert "replay_diverged" not in again.stdout.str()

    fixed = project(source.replace('== "ab"', 'in ("ab", "ba")'), *replay_arguments(found))
    fixed.assert_outcomes(passed=1)
    fixed.stdout.fnmatch_lines(["*= output of test_it.py::TestOrder::test_x*", "order: ba"])


@pytest.mark.parametrize(
    "decorators",
    [
        "@given(n=st.integers(0, 9))\n@npusim.test(schedules=20)",
        "@npusim.test(schedules=20)\n@given(n=st.integers(0, 9))",
    ],
    ids=["above", "below"],
)
def test_given_shrinks_the_example_and_its_token_replays(project, decorators):
    body = "    assume(n != 5)\n    assert await order(rt) == 'ab' or n < 5"
    found = project(f"{decorators}\nasync def test_x(rt, n):\n{body}")
    for result in found, project(None, *replay_arguments(found)):
        result.assert_outcomes(failed=1)
        result.stdout.fnmatch_lines(["E*n=6,*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--npu-replay=nonsense"], "*copy the whole token*"),
        (["--npu-replay=1:n:abcdef"], "*but 2 of the selected tests*"),
        (["--npu-replay=1:n:abcdef", "-k", "plain"], "*but 0 of the selected tests*"),
    ],
)
def test_a_replay_needs_a_token_and_one_test(project, arguments, message):
    source = "async def test_a(npu): pass\nasync def test_b(npu): pass\ndef test_plain(): pass"
    result = project(source, *arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_failures_warnings_and_replay_work_under_xdist(project, pytester, monkeypatch):
    source = """
    @npusim.test
    async def test_order(rt):
        assert await order(rt) == "ab"

    async def test_leak(npu):
        npu.set_device(0)
        npu.malloc(1)
    """
    project(source, "--collect-only")
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    found = pytester.runpytest_subprocess("-n1")
    found.assert_outcomes(passed=1, failed=1)
    found.stdout.fnmatch_lines(["*order: ba", "*= npusim warnings =*", "warning[[]leak]*"])
    again = pytester.runpytest_subprocess("-n1", *replay_arguments(found))
    again.assert_outcomes(failed=1)
    again.stdout.no_fnmatch_line("created: * worker*")


def test_a_project_that_doesnt_use_npusim_loads_none_of_it(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            assert not {"numpy", "trio", "hypothesis", "attrs", "rich"} & set(sys.modules)
            ours = {name for name in sys.modules if name.startswith("npusim.")}
            assert "npusim.testing.plugin" in ours
            assert all(name.startswith("npusim.testing") for name in ours)
        """
    )
    pytester.runpytest_subprocess("-pnpusim").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("options", "count"), [({"schedules": 7, "strategy": "random"}, 7), ({"schedule": {}}, 1)]
)
def test_the_decorator_makes_as_many_runs_as_asked(options, count):
    runs = []

    @npusim.test(**options)
    async def counted(rt, label):
        runs.append(label)

    counted("run")
    assert runs == ["run"] * count


def test_ctrl_c_is_not_a_pass():
    @npusim.test
    async def interrupted(rt):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
