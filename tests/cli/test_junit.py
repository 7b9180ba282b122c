"""`--junit`: the same result as the exit status, in XML that parses whatever the program says."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.cli.conftest import scenario


def suite():
    return ElementTree.parse("j.xml").find("testsuite")


@pytest.mark.parametrize("command", ["run", "explore", "sweep"])
def test_any_text_gives_valid_xml(npusim, command):
    name = scenario(r"raise ValueError('<a b=\"&\">]]> \x00\x1b[31m \ud800 \uffff é')", "a&<b>.py")
    assert npusim(command, name, "--junit", "j.xml").status == 1
    (failure,) = suite().iter("failure")
    assert failure.get("message").endswith(r'<a b="&">]]> \x00\x1b[31m \ud800 \uffff é')
    assert "replay: npusim run 'a&<b>.py' --replay" in failure.text
    assert (suite().get("failures"), suite().find("testcase").get("line")) == ("1", "10")


@pytest.mark.parametrize("command", ["run", "explore"])
def test_a_warning_is_a_passing_case(npusim, command):
    assert npusim(command, scenario("pass"), "--junit", "j.xml").status == 0
    assert [case.get("name") for case in suite()] == [command, "leak at program.py:9"]
    assert (suite().get("tests"), suite().get("failures")) == ("2", "0")


def test_a_sweep_has_a_case_of_its_own_name_for_each_verdict(npusim):
    scenario("for _ in range(2):\n    stream.launch(work)")
    assert npusim("sweep", "program.py", "--junit", "j.xml", "--report", "r.json").status == 1
    report = json.loads(Path("r.json").read_text())
    bad = [v for v in report["verdicts"] if v["verdict"] not in ("reported", "recovered")]
    names = {case.get("name") for case in suite()}
    assert len(names) == len(report["verdicts"]) + len(report["findings"])
    assert len(suite().findall("*/failure")) == len(bad) + len(report["findings"]) > 2


def test_calls_through_one_wrapper_are_named_by_their_callers(npusim):
    program = scenario("def make(): return rt.malloc(1)\nmake()\nmake()")
    npusim("sweep", program, "--kinds", "out_of_memory", "--junit", "j.xml")
    cases = [(case.get("name"), case.get("line")) for case in suite()][1:]
    assert cases == [(f"out_of_memory at program.py:{line}", line) for line in ("11", "12")]


def test_it_never_overwrites_the_program(npusim):
    result = npusim("run", scenario("pass"), "--junit", "program.py")
    assert result.status == 2 and "would overwrite an input" in result.err


def test_a_file_is_given_by_its_path_within_the_checkout(npusim):
    Path("src").mkdir()
    program = Path(scenario("import os\nos.chdir('src')\n1 / 0", "src/program.py")).resolve()
    junit = Path("junit.xml").resolve()
    assert npusim("run", str(program), "--junit", str(junit)).status == 1
    assert 'file="src/program.py" line="12"' in junit.read_text()
