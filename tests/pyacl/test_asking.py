"""A suite that uses our `acl` can import it while it is collected, whatever it calls things."""

import pytest

from tests.pyacl.test_fixture import loaded, suite  # noqa: F401

HELPERS = """
import pytest, npusim
explored = npusim.test(schedules=1)
def thoroughly(function):
    return npusim.test(schedules=1)(function)
"""
FIXTURES = "from pytest import fixture as resource\n@resource\ndef device(acl): pass"

WAYS = {
    "a module's alias": "import npusim as sim\n@sim.test(schedules=1)\ndef test_it():",
    "a function's alias": "from npusim import test as npu\n@npu(schedules=1)\ndef test_it():",
    "an assigned decorator": "from helpers import explored\n@explored\ndef test_it():",
    "a wrapper": "import helpers\n@helpers.thoroughly\ndef test_it():",
    "pytest's own setting for names": "def check_it(acl):",
    "a fixture of another module": "from fixtures import device\ndef test_it(device):",
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_asking(suite, pytester, way):  # noqa: F811
    pytester.makeini("[pytest]\npython_functions = test_ check_*")
    pytester.makepyfile(helpers=HELPERS, fixtures=FIXTURES if "fixture" in way else "")
    suite(f"import app\n{WAYS[way]} app.start(), app.acl.rt.reset_device(0)").assert_outcomes(1)


@pytest.mark.parametrize(
    "other",
    [
        "def test(function): return function\n@test\ndef helper(): pass",
        "def set_up(acl): pass",
        "@npusim.test(schedules=1)\nasync def scenario(rt): pass",
        "@pytest.fixture(name='acl')\ndef rules(): pass\n@pytest.fixture\ndef user(acl): pass",
    ],
)
def test_what_only_looks_like_asking(suite, other):  # noqa: F811
    result = suite(f"{other}\ndef test_hardware(): pytest.importorskip('acl')", "-k", "hardware")
    result.assert_outcomes(skipped=1)
