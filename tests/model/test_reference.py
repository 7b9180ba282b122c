"""The model itself, on programs whose answers can be worked out by hand."""

import ast
from pathlib import Path

import pytest

from tests.model import reference
from tests.model.generator import program
from tests.model.reference import Model

ROW, OTHER_ROW, COLUMN = ("device", "row0"), ("device", "row1"), ("device", "col0")


def test_it_is_small_and_stands_alone():
    source = Path(reference.__file__).read_text()
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", None) for node in imports} == {"collections.abc", "typing"}
    assert len(source.splitlines()) < 300


@pytest.mark.parametrize(("second", "outcomes"), [(ROW, 2), (COLUMN, 2), (OTHER_ROW, 1)])
def test_streams_race_where_they_overlap(second, outcomes):
    model = Model(program([("update", 0, ROW), ("update", 1, second)]))
    assert len(model.outcomes) == outcomes
    assert model.races == ({frozenset({(0, 0), (0, 1)})} if outcomes == 2 else set())


@pytest.mark.parametrize(
    ("event", "ordered"), [("plain", False), ("ex", False), ("sync", True), ("notify", True)]
)
def test_a_wait_before_its_record_orders_only_for_a_flag(event, ordered):
    waiter = [("wait", 1, event), ("update", 1, ROW)]
    model = Model(program([*waiter, ("update", 0, ROW), ("record", 0, event)]))
    assert (len(model.outcomes), len(model.races)) == ((1, 0) if ordered else (2, 1))


def test_a_wait_that_nothing_ends_is_a_deadlock():
    (outcome,) = Model(program([("wait", 0, "notify")])).outcomes
    assert outcome.deadlock
