"""The scenarios of scenarios/operators show what they say."""

import linecache
from pathlib import Path

import pytest

import npusim

ROOT = Path(__file__).parents[2]

# The finding, parts of the lines that it sites, the broken twin's result, and the fixed one's.
MISTAKES = {
    "op-read-before-sync": ("race", ("ops.matmul(", "rt.read_now("), 0, 256),
    "op-input-on-other-stream": ("race", ("upload.memcpy(", "ops.muls("), 0, 6),
    "op-missing-event": ("race", ("multiply.launch(", "activate.launch("), 0, 256),
    "op-workspace-freed-early": ("use_after_free", (".launch(", "rt.malloc(size"), None, 4096),
    "op-workspace-too-small": ("workspace_too_small", (".launch(", "rt.malloc(size"), 1280, 1024),
}
LESSONS = ["add-operator", "plan-cache", "dynamic-shapes"]


@pytest.mark.parametrize("name", MISTAKES)
def test_O8_each_mistake_has_its_finding_and_its_consequence(name):
    kind, lines, wrong, _ = MISTAKES[name]
    outcome = npusim.run(name, logger=False)
    [finding] = [finding for finding in outcome.findings if finding.kind != "exception"]
    assert (finding.kind, finding.severity) == (kind, "error")
    sited = "".join(linecache.getline(site.file, site.line) for site in finding.sites)
    assert all(line in sited for line in lines), sited
    if wrong is None:
        assert outcome.error.code == 507015
    else:
        assert outcome.value == [wrong, wrong]


@pytest.mark.parametrize("name", MISTAKES)
def test_O8_each_fixed_twin_is_right_and_never_blamed(name):
    for seed in (None, *range(5)):
        outcome = npusim.run(f"{name}-fixed", seed=seed, logger=False)
        assert (outcome.findings, outcome.value) == ([], [MISTAKES[name][3]] * 2)


@pytest.mark.parametrize("seed", [None, *range(8)])
def test_H12_the_sum_is_what_hardware_gave(seed):
    outcome = npusim.run("add-operator", seed=seed, logger=False)
    assert outcome.findings == []
    assert outcome.value == {"sum": [1.5, 3.0, 4.5, 6.0, 7.5, 9.0, 10.5, 12.0]}


def test_O9_the_plan_cache_saves_about_nine_tenths_of_the_hosts_time():
    outcome = npusim.run("plan-cache", logger=False)
    seen = outcome.value
    assert (outcome.findings, seen["hits"], seen["growths"]) == ([], 99, 1)
    assert 10 < seen["plain"] / seen["cached"] < 20


def test_A3_dynamic_shapes_thrash_the_cache_and_buckets_cure_it():
    outcome = npusim.run("dynamic-shapes", logger=False)
    exact, buckets = outcome.value["exact"], outcome.value["buckets"]
    assert (outcome.findings, exact["misses"], buckets["misses"]) == ([], 48, 3)
    assert exact["tuning"] > 10 * buckets["tuning"] > 0


def test_every_file_is_tested_here_under_a_name_of_its_own():
    files = list(ROOT.glob("scenarios/operators/*.py"))
    names = {*LESSONS, *MISTAKES, *(f"{name}-fixed" for name in MISTAKES)}
    assert {path.stem.replace("_", "-") for path in files} == names
    for path in files:
        assert list(ROOT.glob(f"scenarios/**/{path.name}")) == [path]
