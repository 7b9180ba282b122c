"""The built-in pyACL programs: each planted bug is found at its line, and each fix is clean."""

import json
import linecache
from pathlib import Path

import numpy as np
import pytest

import npusim
from tests.pyacl.device_programs import lines_of
from tests.pyacl.networks import EXAMPLE_MODELS, example_networks, onnx_runtime_gives
from tests.test_packaging import installed, site  # noqa: F401

LABELS = ["horizontal", "vertical", "falling", "rising"]


def test_the_networks_are_those_that_the_tests_can_remake():
    for name, content in example_networks().items():
        assert (EXAMPLE_MODELS / name).read_bytes() == content


def test_no_example_knows_of_npusim():
    for path in EXAMPLE_MODELS.parent.glob("*.py"):
        assert "import npusim" not in path.read_text()


@pytest.mark.parametrize("seed", [None, 1])
def test_the_classifier_gives_what_onnx_runtime_gives(seed, capsys):
    assert not npusim.run("pyacl-classifier-fixed", seed=seed, logger=False).findings
    rows = [line.split(" ", 2) for line in capsys.readouterr().out.splitlines()]
    assert [row[1] for row in rows] == LABELS

    y, x = np.indices((8, 8))
    for row, lit in zip(rows, [y == 3, x == 3, x == y, x + y == 7], strict=True):
        image = lit.astype("float32")[None, None]
        (scores,) = onnx_runtime_gives(str(EXAMPLE_MODELS / "classifier.onnx"), image=image)
        assert json.loads(row[2]) == scores[0].tolist()


def test_one_run_does_not_show_the_pipelines_bug(capsys):
    assert not npusim.run("pyacl-pipeline", logger=False).findings
    assert capsys.readouterr().out.split() == LABELS


def test_the_server_batches_what_arrives_together(capsys):
    assert not npusim.run("pyacl-server-fixed", logger=False).findings
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if "batch" in line] == ["a batch of 4", "a batch of 2"]
    assert sum(line.endswith(": ok") for line in lines) == 6


@pytest.mark.parametrize(
    ("name", "schedules", "racing"),
    [
        ("pyacl-classifier", 1, ["memcpy_async(pinned", "ptr_to_numpy(pinned"]),
        ("pyacl-pipeline", 40, ["memcpy_async(inputs.ptr", "mdl.execute(model"]),
    ],
)
def test_explore_finds_the_planted_race_at_its_lines(name, schedules, racing):
    findings = npusim.explore(name, schedules=schedules, max_failures=1).findings
    races = [each for each in findings if each.kind == "race"]
    shown = [" ".join(lines_of(race)) for race in races if race.severity == "error"]
    assert any(all(call in lines for call in racing) for lines in shown), shown


@pytest.mark.parametrize("name", ["classifier", "pipeline", "server"])
def test_explore_finds_nothing_in_a_fixed_example(name):
    assert not npusim.explore(f"pyacl-{name}-fixed", schedules=6).findings


def test_sweep_finds_the_servers_dropped_code_at_its_line():
    assert not npusim.run("pyacl-server", logger=False).findings
    sweep = npusim.sweep("pyacl-server", kinds=["trap"])
    assert [verdict.ok for verdict in sweep.verdicts] == [False, False]
    site_of_fault = sweep.verdicts[0].site
    assert "execute_async" in linecache.getline(site_of_fault.file, site_of_fault.line)
    dropped = next(each for each in sweep.findings if each.kind == "unchecked_error")
    assert "acl.rt.synchronize_stream(self.stream)" in lines_of(dropped)


def test_the_fixed_server_recovers_from_a_failed_batch():
    sweep = npusim.sweep("pyacl-server-fixed", kinds=["trap", "call_error"])
    sweep.check()
    trapped = [each.verdict for each in sweep.verdicts if each.fault.kind == "trap"]
    assert trapped == ["recovered", "recovered"]


def test_an_example_runs_by_name_from_a_wheel(site):  # noqa: F811
    bundled = site / "npusim" / "bundled" / "scenarios" / "pyacl" / "models"
    assert {Path(each).name for each in bundled.iterdir()} == {
        each.name for each in EXAMPLE_MODELS.iterdir()
    }
    result = installed(site, "run", "pyacl-pipeline-fixed")
    assert (result.returncode, result.stdout.split()) == (0, LABELS), result.stderr
