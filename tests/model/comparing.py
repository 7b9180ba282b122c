"""Searches a program's schedules, and says what must hold of the result, given the model's."""

from unittest import mock

import npusim
from npusim.checks.race import Races
from tests.model.interpreter import Interpreter, site_at
from tests.model.reference import Model

# Findings are shrunk by running the program again, which only these tests' subjects should cost.
ASIDES = ["leak", "tainted_read", "unchecked_error", "event_reused", "undefined_reset"]
ASIDES += ["wait_before_record"]


def every_pair():
    """The model names each racing pair, where a report leaves out those that another fix covers."""
    return mock.patch.multiple(
        Races, _needs_its_own_fix=lambda races, pair: True, withdraw=lambda races, explains: None
    )


def explore(subject, strategy, schedules, *suppress):
    interpreter = Interpreter(subject)
    report = npusim.explore(
        interpreter.main, strategy=strategy, schedules=schedules, suppress=[*ASIDES, *suppress]
    )
    return report, interpreter


def races_in(report):
    races = [finding for finding in report.findings if finding.kind == "race"]
    return {frozenset(site_at(site.line) for site in race.sites) for race in races}


def assert_agrees(subject, report, interpreter):
    model, races = Model(subject), races_in(report)
    assert report.complete, report.summary
    assert interpreter.outcomes == model.outcomes, interpreter.outcomes ^ model.outcomes
    # One run keeps only the last write to some bytes, but all the orderings name every pair.
    assert races == model.races, races ^ model.races


def assert_replays(report, interpreter):
    for finding in report.findings:
        again = npusim.run(interpreter.main, replay=finding.replay, suppress=ASIDES).findings
        assert "replay_diverged" not in [other.kind for other in again]
        assert (finding.kind, finding.sites) in [(other.kind, other.sites) for other in again]


def assert_within(subject, report, interpreter):
    model, races = Model(subject), races_in(report)
    assert interpreter.outcomes <= model.outcomes, interpreter.outcomes - model.outcomes
    assert races <= model.races, races - model.races
