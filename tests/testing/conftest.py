import textwrap

import pytest
from hypothesis import Phase, settings

HEADER = """
import pytest
from hypothesis import assume, example, given, settings, strategies as st
import npusim

@npusim.kernel(duration=50e-6)
def fill(y: npusim.Out):
    y[:] = 1

async def race(rt):
    rt.set_device(0)
    with rt.malloc(4) as y:
        async with rt.create_stream() as one, rt.create_stream() as other:
            one.launch(fill, y)
            other.launch(fill, y)

async def order(rt):
    seen = []
    for thread in [rt.spawn(seen.append, name) for name in "ab"]:
        await thread.join()
    print("order:", "".join(seen))
    return "".join(seen)
"""


@pytest.fixture(scope="session", autouse=True)
def imported():
    """pytester unloads what a run in this process imports, which NumPy doesn't survive."""
    import hypothesis.stateful  # noqa: F401

    import npusim.testing.decorator
    import npusim.testing.strategies  # noqa: F401


@pytest.fixture
def seeded_hypothesis():
    before = settings.get_current_profile_name()
    phases = [Phase.explicit, Phase.generate, Phase.shrink]
    settings.register_profile("seeded", derandomize=True, database=None, phases=phases)
    settings.load_profile("seeded")
    yield
    settings.load_profile(before)


@pytest.fixture
def project(pytester, monkeypatch, seeded_hypothesis):
    """Runs pytest on a test file, in this process and with only the plugins that are named."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("COLUMNS", "200")

    def run(source, *args, plugins=()):
        if source is not None:
            pytester.makepyfile(test_it=HEADER + textwrap.dedent(source))
        loads = [f"-p{name}" for name in ("npusim", "hypothesispytest", *plugins)]
        # Plugins that this process has loaded can't have their asserts rewritten again.
        quiet = "-Wignore::pytest.PytestAssertRewriteWarning"
        usual = "--strict-markers", "-Werror", quiet, "-rN"
        return pytester.runpytest_inprocess(*loads, *usual, *args)

    return run
