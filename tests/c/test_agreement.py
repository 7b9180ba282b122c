"""The async API, pyACL and C return the same codes and bytes for generated programs.

NPUSIM_TEST_PROGRAMS sets how many programs each test tries, and makes them new ones each time.
"""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import npusim
from npusim.testing import strategies
from tests.c.agreement import on_async
from tests.c.agreement.generator import CLOSING, OPENING, programs

HERE = Path(__file__).parent / "agreement"
WANTED = os.environ.get("NPUSIM_TEST_PROGRAMS")

examples = settings(
    max_examples=int(WANTED or 12),
    derandomize=not WANTED,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
faults = st.just([]) | strategies.faults(min_size=1, max_size=2, max_nth=4)
seeds = st.integers(0, 2**32)


class Result(NamedTuple):
    answers: list
    outcome: npusim.Outcome

    @property
    def kinds(self):
        return {finding.kind for finding in self.outcome.findings}


@pytest.fixture(scope="module")
def follow(builder):
    targets = {
        "async": on_async.main,
        "pyacl": HERE / "on_pyacl.py",
        "c": builder.compile(HERE / "on_c.c"),
    }

    def run(front_end, program, **options):
        if front_end != "async":
            options["kernels"] = HERE / "kernels.py"
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "program"), Path(folder, "answers")
            files[0].write_text(program)
            files[1].touch()
            outcome = npusim.run(targets[front_end], *map(str, files), logger=False, **options)
            result = Result(files[1].read_text().splitlines(), outcome)
        # Only a fault in the very first call ends an interpreter by an exception or a status.
        assert outcome.error is None or not result.answers, outcome.findings
        assert not result.kinds & {"crash", "not_emulated", "missing_stand_in", "bad_arguments"}
        return result

    return run


def assert_same(first, second):
    assert first.answers == second.answers
    # Where a failed call raises, nobody can go on to read what it was to write by mistake.
    assert first.kinds ^ second.kinds <= {"tainted_read"}
    assert [f.kind for f in first.outcome.faults_fired] == [
        f.kind for f in second.outcome.faults_fired
    ]


def test_the_interpreters_follow_a_program_whose_answers_are_known(follow):
    body = ["mix $0 $6 $7 2 5", "trap $0", "sync $0 -1", "read $7 3", "free $8", "free $8"]
    program = "\n".join([*OPENING, *body, ""])
    expected = ["mix 0", "trap 0", "sync 507035", "read 0 275 279 72", "free 0", "free 107000"]
    for front_end in ("async", "pyacl", "c"):
        assert follow(front_end, program).answers[len(OPENING) :] == expected


@examples
@given(programs(), faults)
def test_all_three_agree_under_faults_and_misuse(follow, program, faults):
    reference, *others = (follow(each, program, faults=faults) for each in ("async", "pyacl", "c"))
    for other in others:
        assert_same(other, reference)


@examples
@given(programs(operators=True), faults)
def test_operators_agree_between_the_async_api_and_c(follow, program, faults):
    assert_same(follow("c", program, faults=faults), follow("async", program, faults=faults))


@examples
@given(programs(callbacks=True), faults, seeds)
def test_a_seed_means_the_same_in_pyacl_and_c_and_replays(follow, program, faults, seed):
    """The async API switches threads at fewer places, so its callbacks may come later."""
    results = {each: follow(each, program, faults=faults, seed=seed) for each in ("pyacl", "c")}
    assert_same(*results.values())
    for front_end, first in results.items():
        again = follow(front_end, program, replay=first.outcome.replay)
        assert_same(again, first)
        assert (again.kinds, again.outcome.time) == (first.kinds, first.outcome.time)


@examples
@given(st.data(), st.booleans(), seeds)
def test_a_careful_program_is_never_blamed_and_any_seed_gives_its_bytes(follow, data, in_c, seed):
    program = data.draw(programs(careful=True, operators=in_c))
    results = follow("async", program), follow("c" if in_c else "pyacl", program, seed=seed)
    for result in results:
        assert result.outcome.findings == []
        assert [answer.split()[1] for answer in result.answers] == ["0"] * program.count("\n")
    assert results[0].answers[-len(CLOSING) :] == results[1].answers[-len(CLOSING) :]
