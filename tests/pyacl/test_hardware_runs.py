"""pyACL programs give what real hardware gave, by the same expectations as the async API."""

import json
from pathlib import Path

import pytest

import npusim
from tests.hardware_expectations import HARDWARE_RUNS

HERE = Path(__file__).parent


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("name", [f"H{number}" for number in range(1, 12)])
def test_the_program_gives_what_hardware_gave(name, seed, capsys):
    program, kernels = HERE / "hardware_programs.py", HERE / "hardware_kernels.py"
    outcome = npusim.run(program, name, kernels=kernels, seed=seed, logger=False)
    outcome.check()
    seen = json.loads(capsys.readouterr().out)
    HARDWARE_RUNS[name].check(seen)
    assert "leak" not in [finding.kind for finding in outcome.findings]
    if name == "H3":
        assert f"task {seen['last task id']}," in seen["exception callback"]
