"""Each recovery design passes the sweep with the right result, and its naive twin is exposed."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import npusim

FOLDER = Path(__file__).parents[2] / "scenarios" / "recovery"
LOGITS = np.sin(np.arange(48)).reshape(3, 4, 4)
SCORES = [54, 22, 70, 86]


class Design(NamedTuple):
    result: object
    recovers_from: set[str]
    """Kinds from which it recovers wherever they strike."""
    naive_verdict: str
    naive_finding: str


DESIGNS = {
    "retry-batch": Design(
        np.exp(LOGITS) / np.exp(LOGITS).sum(axis=2, keepdims=True),
        {"trap", "hang", "dma_error"},
        "silent",
        "tainted_read",
    ),
    "checkpoint-rollback": Design(
        [3 * (1 - 0.375**12), -2 * (1 - 0.5**12)],  # twelve steps, no more and no fewer
        {"uce", "ecc", "trap", "hang"},
        "wrong",
        "exception",
    ),
    "watchdog": Design([55, 6765, 832040], {"hang"}, "hang", "deadlock"),
    "failover": Design(
        [140, 1100, 3084, 6092],
        {"device_lost", "device_start", "uce", "ecc", "trap", "hang", "call_error"},
        "crash",
        "exception",
    ),
    "data-parallel": Design(
        [2 * (1 - 0.5**3), 4 * (1 - 0.5**3)],  # each step halves the way to the shards' mean
        {"device_lost", "device_start", "link_down", "peer_fault", "uce", "trap", "call_error"},
        "silent",
        "tainted_read",
    ),
    "inference-server": Design(SCORES, {"trap"}, "hang", "deadlock"),
    "clean-start": Design([4, 16, 28, 40], {"out_of_memory", "out_of_streams"}, "leak", "leak"),
}
TWINS = [name + suffix for name in DESIGNS for suffix in ("", "-naive")]


def is_right(name, value):
    expected = DESIGNS[name.removesuffix("-naive")].result
    return np.shape(value) == np.shape(expected) and np.allclose(value, expected, 0, 1e-5)


def sweep(name, **options):
    def check(outcome):
        return outcome.error is not None or is_right(name, outcome.value)

    return npusim.sweep(name, check=check, jobs=1, **options)


def docstring(name):
    return ast.get_docstring(ast.parse((FOLDER / f"{name.replace('-', '_')}.py").read_text()))


def test_every_file_is_tested_here():
    assert {path.stem.replace("_", "-") for path in FOLDER.glob("*.py")} == set(TWINS)


@pytest.mark.parametrize("seed", [None, 1, 2])
@pytest.mark.parametrize("name", TWINS)
def test_with_no_fault_both_twins_are_clean(name, seed):
    outcome = npusim.run(name, seed=seed, logger=False)
    assert outcome.findings == []
    assert is_right(name, outcome.value)


@pytest.mark.parametrize("profile", ["a2", "950"])
@pytest.mark.parametrize("name", DESIGNS)
def test_the_design_recovers_from_its_faults_and_reports_the_rest(name, profile):
    result = sweep(name, profile=profile, schedules=1 if name == "data-parallel" else 3)
    result.check()
    for kind in DESIGNS[name].recovers_from:
        assert {v.verdict for v in result.verdicts if v.fault.kind == kind} == {"recovered"}, kind


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("retry-batch", "trap,dma_error,uce"),
        ("checkpoint-rollback", "uce,device_lost"),
        ("watchdog", None),
        ("failover", "device_lost,device_start,out_of_memory"),
        ("data-parallel", "link_down,device_start"),
        ("clean-start", None),
    ],
)
def test_the_design_stands_a_second_fault_during_recovery(name, kinds):
    result = sweep(name, depth=2, kinds=kinds)
    result.check()
    assert any(verdict.second_fault for verdict in result.verdicts)


def test_a_second_fault_costs_the_server_one_request_at_most():
    refused = []

    def check(outcome):
        if outcome.error is None:
            replies = [got for got, want in zip(outcome.value, SCORES, strict=True) if got != want]
            assert replies in ([], [npusim.Code.RT_VECTOR_CORE_EXCEPTION])
            refused.extend(replies)

    npusim.sweep("inference-server", check=check, depth=2, jobs=1).check()
    assert refused


@pytest.mark.parametrize("name", DESIGNS)
def test_the_sweep_exposes_the_naive_twin_as_its_docstring_says(name):
    design, result = DESIGNS[name], npusim.sweep(f"{name}-naive", jobs=1)
    assert not result.ok
    assert {v.verdict for v in result.verdicts if not v.ok} == {design.naive_verdict}
    assert result.findings[0].kind == design.naive_finding
    assert docstring(f"{name}-naive").startswith(f"The sweep says `{design.naive_verdict}`")


@pytest.mark.parametrize("name", TWINS)
def test_the_docstrings_command_shows_the_design_or_its_mistake(name):
    [plan] = re.findall(rf"npusim run {name} --faults (\S+)", docstring(name))
    outcome = npusim.run(name, faults=plan, logger=False)
    assert outcome.faults_fired
    if name in DESIGNS:
        assert outcome.findings == []
        assert is_right(name, outcome.value)
    else:
        expected = DESIGNS[name.removesuffix("-naive")].naive_finding
        assert expected in [finding.kind for finding in outcome.findings]


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_a_bad_request_gets_an_error_and_its_batch_gets_answers(seed):
    outcome = npusim.run("inference-server", "99", seed=seed, logger=False)
    assert outcome.findings == []
    assert outcome.value == [npusim.Code.RT_VECTOR_CORE_EXCEPTION, *SCORES]


def test_the_watchdog_does_not_wait_for_the_operator_timeout():
    outcome = npusim.run("watchdog", faults=npusim.Fault("hang"), logger=False)
    assert is_right("watchdog", outcome.value)
    assert 0.05 < outcome.time < 0.1  # modelled


@pytest.mark.parametrize("factor", [24, 24.9, 24.99, 25, 26])
def test_a_job_that_ends_just_at_the_deadline_is_right_either_way(factor):
    outcome = npusim.run("watchdog", faults=npusim.Fault("slow", factor=factor), logger=False)
    assert outcome.findings == []
    assert is_right("watchdog", outcome.value)


def test_a_rollback_repeats_only_the_steps_since_the_checkpoint():
    outcome = npusim.run("checkpoint-rollback", faults=npusim.Fault("uce", nth=7), logger=False)
    assert len(outcome.log.filter("task", name="train_step", state="done")) == 12 + 2


def test_a_spare_takes_the_lost_rank_s_place_for_the_steps_that_are_left():
    fault = npusim.Fault("device_lost", kernel="update", device=1, nth=3)
    outcome = npusim.run("data-parallel", faults=fault, logger=False)
    assert outcome.findings == []
    assert is_right("data-parallel", outcome.value)
    assert [task.device for task in outcome.log.filter("task", name="gradient")][6:] == [0, 2]


def test_failover_repeats_only_the_shard_that_was_lost():
    fault = npusim.Fault("device_lost", kernel="sum_of_squares", nth=3)
    outcome = npusim.run("failover", faults=fault, logger=False)
    assert [task.device for task in outcome.log.filter("task", state="done")] == [0, 0, 1, 1]
