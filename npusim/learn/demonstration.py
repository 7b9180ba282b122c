"""Runs a lesson's example, and reads the answer to its question off that run."""

from __future__ import annotations

import contextlib
import io

import attrs

from npusim.api.scenario import Scenario
from npusim.engine.hosting import run_blocking
from npusim.learn.lesson import Lesson
from npusim.learn.source import compiled, executed
from npusim.session.options import Options
from npusim.session.outcome import Outcome
from npusim.session.run import Run
from npusim.trace.findings import Finding

EXAMPLE_FILE = "example.py"


@attrs.frozen
class Demonstration:
    outcome: Outcome
    output: list[str]
    observed: str
    answer: str | None
    """The letter of the option that the run bore out."""

    @property
    def findings(self) -> list[Finding]:
        """Without replay tokens, since the example is no file of the learner's."""
        return [attrs.evolve(finding, replay="") for finding in self.outcome.findings]


def demonstrate(lesson: Lesson) -> Demonstration:
    scenario = Scenario(executed(compiled(lesson.example, EXAMPLE_FILE))["main"])
    run = Run(Options())
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        outcome = run_blocking(lambda: run.play(scenario), run.interrupt)
    output, label = printed.getvalue().splitlines(), f"{lesson.observe}: "
    observed = next((line.removeprefix(label) for line in output if line.startswith(label)), "")
    answer = next((letter for letter, says in lesson.choices.items() if says == observed), None)
    return Demonstration(outcome, output, observed, answer)
