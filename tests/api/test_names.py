"""The package's names: light to import, readable when printed, and fit to send to a worker."""

import pickle
import subprocess
import sys

import pytest
import trio

import npusim
from npusim import Code, Fault
from npusim.session.replay import make_options
from npusim.session.run import Run
from npusim.targets import target_of
from tests.engine.common import nop, open_stream


def copied(value):
    return pickle.loads(pickle.dumps(value))


async def launch(rt, kernel=nop):
    stream = open_stream(rt)
    stream.launch(kernel)
    await stream.synchronize()


def test_importing_npusim_loads_no_dependency_and_running_loads_no_view():
    program = (
        "import sys, npusim\n"
        "heavy = {'numpy', 'trio', 'attrs', 'structlog', 'rich', 'typer'}\n"
        "print(sorted(heavy & set(sys.modules)))\n"
        "npusim.run(lambda rt: None)\n"
        "print(sorted(heavy & set(sys.modules)))"
    )
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert shown.splitlines() == ["[]", "['attrs', 'numpy', 'trio']"]


def test_every_public_name_resolves_and_no_other():
    assert all(getattr(npusim, name) is not None for name in npusim.__all__)
    assert dir(npusim) == sorted(npusim.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Kernal'"):
        npusim.Kernal  # noqa: B018


def test_a_code_is_a_number_that_prints_its_name():
    code = Code(507035)
    assert code == 507035 and code is Code.RT_VECTOR_CORE_EXCEPTION
    assert str(code) == repr(code) == f"{code}" == "ACL_ERROR_RT_VECTOR_CORE_EXCEPTION (507035)"
    assert (f"{code:d}", f"{code:#x}") == ("507035", "0x7bc9b")
    assert f"{Code.SUCCESS:>17}" == "  ACL_SUCCESS (0)"
    assert not Code.SUCCESS


def test_an_acl_error_pickles():
    error = npusim.run(launch, faults=Fault("trap")).error
    copy = copied(error)
    assert type(copy) is npusim.AclError
    assert (copy.code, copy.call, str(copy)) == (507035, "aclrtSynchronizeStream", str(error))


@pytest.mark.parametrize(
    "fault",
    [
        Fault("trap", kernel="m*", device=1, stream="copy", at="5ms", times="always"),
        Fault("call_error", call="aclrtMalloc", code=207001, probability=0.5),
    ],
    ids=repr,
)
def test_a_fault_is_a_value_that_pickles_and_prints_as_its_source(fault):
    assert copied(fault) == eval(repr(fault)) == fault
    assert hash(copied(fault)) == hash(fault)


def test_an_outcome_pickles():
    outcome = npusim.run(launch, faults=Fault("trap"))
    copy = copied(outcome)
    assert (copy.log, copy.findings, copy.ok) == (outcome.log, outcome.findings, False)


@pytest.mark.parametrize(
    ("main", "args"), [(launch, ()), (launch, (nop,)), ("stop-on-failure", ())]
)
def test_a_pickled_target_plays_the_same_run(main, args):
    target, options = copied((target_of(main, args, {}), make_options({"seed": 2})))
    assert trio.run(Run(options).play, target).log == npusim.run(main, *args, seed=2).log


def test_a_scenario_file_starts_afresh_in_each_run_and_may_ask_for_devices(tmp_path):
    path = tmp_path / "counting.py"
    path.write_text(
        "DEVICES = 4\nruns = []\n"
        "async def main(rt, item):\n    runs.append(item)\n    return runs, rt.device_count\n"
    )
    assert npusim.run(path, "a").value == (["a"], 4)
    assert npusim.run(path, "b", devices=1).value == (["b"], 1)
