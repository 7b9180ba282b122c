"""npusim against the brute-force model, on generated programs and on some that once differed."""

import pytest
from hypothesis import assume, given

from tests.drawing import drawn, examples
from tests.model.comparing import (
    assert_agrees,
    assert_replays,
    assert_within,
    every_pair,
    explore,
    races_in,
)
from tests.model.generator import generate, program
from tests.model.reference import WORD

ROW, OTHER_ROW, COLUMN = ("device", "row0"), ("device", "row1"), ("device", "col0")
PINNED = ("pinned", "row0")


@pytest.fixture(autouse=True)
def _every_pair():
    with every_pair():
        yield


@examples(40)
@given(drawn(generate, size=4))
def test_exhaustive_finds_the_models_outcomes_and_races(subject):
    report, interpreter = explore(subject, "exhaustive", 30)
    assume(report.bounds != ["schedules"])
    assert_agrees(subject, report, interpreter)


@pytest.mark.parametrize("strategy", ["random", "pct", "overtake"])
@examples(15)
@given(drawn(generate, size=5))
def test_sampling_stays_within_the_model_and_its_findings_replay(strategy, subject):
    report, interpreter = explore(subject, strategy, 6)
    assert_within(subject, report, interpreter)
    assert_replays(report, interpreter)


CASES = {
    "a stream query may come before its task": program([("record", 0, "ex"), ("query", 0)]),
    "an event query may come before its record": program(
        [("record", 0, "plain"), ("query_event", "plain")]
    ),
    "a wait may come between two records of a notify": program(
        [("record", 0, "notify"), ("record", 0, "notify"), *[("wait", 1, "notify")] * 2]
    ),
    "either record of a flag may free a wait": program(
        [
            *[("record", 0, "sync"), ("update", 0, ROW), ("record", 0, "sync")],
            *[("wait", 1, "sync"), ("update", 1, COLUMN)],
        ]
    ),
    "a reset may strand a wait": program(
        [("record", 0, "sync"), ("reset", 0, "sync"), ("wait", 1, "sync")]
    ),
    "a word may change before it is seen": program(
        [("write_value", 0, 1), ("wait_value", 1, 1, "eq"), ("upload", WORD)]
    ),
    "another thread may run while a synchronize blocks": program(
        [("record", 0, "ex"), ("sync", 0), ("read", PINNED), ("read_now", ROW)],
        [("update", 0, ROW), ("write", PINNED)],
    ),
    "host functions come in either order": program(
        [("host_func", 0, ("write", PINNED)), ("host_func", 1, ("write", PINNED))]
    ),
    "a stop may skip another stream's task": program(
        [("trap", 0), ("update", 1, ROW), ("update", 0, OTHER_ROW)], stop=True
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_known_case(name):
    report, interpreter = explore(CASES[name], "exhaustive", 500)
    assert len(interpreter.outcomes) > 1
    assert_agrees(CASES[name], report, interpreter)
    assert_replays(report, interpreter)


FIRST, SECOND, LOOK = ("update", 0, ROW), ("update", 1, COLUMN), ("read_now", COLUMN)
WRITE = ("write", PINNED)
ORDERED = {
    **{
        kind: program([FIRST, ("record", 0, kind), ("wait", 1, kind), SECOND])
        for kind in ("plain", "sync", "ex", "notify")
    },
    "value": program([FIRST, ("write_value", 0, 1), ("wait_value", 1, 1, "geq"), SECOND]),
    "stream synchronize": program([FIRST, ("sync", 0), SECOND]),
    "failing synchronize": program([FIRST, ("trap", 0), ("sync", 0), LOOK]),
    "event synchronize": program([FIRST, ("record", 0, "ex"), ("sync_event", "ex"), LOOK]),
    "host function": program([("copy", 0, PINNED, ROW), ("host_func", 0, WRITE)]),
    "spawn": program([WRITE, ("spawn", 1)], [WRITE]),
    "lock": program(*[[("lock",), WRITE, ("unlock",)]] * 2),
    "queue": program([("get",), WRITE], [WRITE, ("put",)]),
}


@pytest.mark.parametrize("name", ORDERED)
def test_each_way_to_order_two_accesses_is_not_blamed(name):
    report, interpreter = explore(ORDERED[name], "exhaustive", 500)
    assert not races_in(report)
    assert_agrees(ORDERED[name], report, interpreter)
