"""Hypothesis strategies for a run's schedule, its faults and its program."""

try:
    import hypothesis as _hypothesis  # noqa: F401
except ModuleNotFoundError as _error:
    _error.add_note("npusim's strategies need Hypothesis: run `pip install 'npusim[testing]'`")
    raise

from npusim.testing.strategies.fault import faults
from npusim.testing.strategies.program import Program, programs
from npusim.testing.strategies.schedule import schedules

__all__ = ["Program", "faults", "programs", "schedules"]
