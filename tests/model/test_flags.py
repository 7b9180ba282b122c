"""An exploration calls a race an error just where the brute-force model has both under way."""

import random

import pytest

import npusim
from tests.model import flags

# These need the order of the two accesses reversed, as the held thread owns the lock.
ACROSS_A_LOCK = [95, 98]


def proved(tmp_path, seed, is_scenario, schedules):
    threads = flags.generate(random.Random(seed).choice)
    text, sites = flags.source(threads, is_scenario)
    (path := tmp_path / "generated.py").write_text(text)
    found = npusim.explore(path, schedules=schedules, max_failures=1)
    assert {finding.kind for finding in found.findings} <= {"race"}
    errors = [finding for finding in found.findings if finding.severity == "error"]
    for error in errors:
        again = npusim.run(path, replay=error.replay).findings
        assert (error.severity, error.sites) in [(each.severity, each.sites) for each in again]
    pairs = {frozenset(sites[site.line] for site in error.sites) for error in errors}
    return pairs, flags.races(threads)


@pytest.mark.parametrize("seed", [*range(24), *ACROSS_A_LOCK])
def test_a_scenario(tmp_path, seed):
    errors, races = proved(tmp_path, seed, True, 20)
    assert errors <= races and bool(errors) == bool(races)


@pytest.mark.parametrize("seed", range(208, 214))
def test_a_script(tmp_path, seed):
    errors, races = proved(tmp_path, seed, False, 12)
    assert errors <= races and bool(errors) == bool(races)
