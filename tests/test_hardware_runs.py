"""The built-in scenarios give what real hardware gave, under every schedule tried."""

import ast
from pathlib import Path

import pytest

import npusim
from tests.hardware_expectations import HARDWARE_RUNS

SCENARIOS = Path(__file__).parent.parent / "scenarios"


@pytest.mark.parametrize("seed", [None, *range(8)])
@pytest.mark.parametrize("name", HARDWARE_RUNS)
def test_the_scenario_gives_what_hardware_gave(name, seed, capsys):
    run = HARDWARE_RUNS[name]
    outcome = npusim.run(run.scenario, seed=seed, logger=False)
    outcome.check()
    run.check(outcome.value)
    assert "leak" not in [finding.kind for finding in outcome.findings]
    assert capsys.readouterr().out


def test_H3_the_exception_callback_names_the_last_task_queued():
    seen = npusim.run("stop-on-failure", logger=False).value
    assert f"task {seen['last task id']}," in seen["exception callback"]


@pytest.mark.parametrize("name", HARDWARE_RUNS)
def test_the_scenario_describes_itself_and_names_its_hardware_run(name):
    path = SCENARIOS / f"{HARDWARE_RUNS[name].scenario.replace('-', '_')}.py"
    summary, blank, *body = ast.get_docstring(ast.parse(path.read_text())).splitlines()
    assert summary.endswith(".")
    assert not blank
    assert body[0].startswith((f"This is hardware run {name}.", f"This is hardware run {name},"))
