"""Every choice that a run makes goes through one chooser, so that a schedule fixes the run.

Who goes next is never picked directly. The actor that is due first goes, and the chooser says
how late each step is. Any order of steps can be had that way, and "this step is late" still
means something when a schedule is shrunk.
"""

import random
from collections.abc import Callable, Mapping
from typing import TypeAlias

ChoiceKey: TypeAlias = tuple[str, str, int]
"""The actor, the kind of choice, and how many such choices that actor has had before."""

Schedule: TypeAlias = int | Mapping[ChoiceKey, int] | None
"""A seed, or the departures from nominal, or None for the nominal run."""

CHOICE_KINDS = ("turn", "duration", "notice", "chance")
WHEN_ASKED = -1

_US = 1_000


class Chooser:
    def __init__(self, schedule: Schedule) -> None:
        self.seed = schedule if isinstance(schedule, int) else None
        self._departures = schedule if isinstance(schedule, Mapping) else {}
        # Hot paths skip the chooser when it has nothing to say.
        self.varies = self.seed is not None or bool(self._departures)
        # Only `random()` is used: its sequence is the same in every version of Python.
        self._random = random.Random(self.seed or 0).random
        self._ordinals: dict[tuple[str, str], int] = {}
        self._nominal_draws: dict[str, random.Random] = {}

    def lateness(self, actor: str) -> int:
        """Nanoseconds by which the actor's next step is late."""
        return self._choose(actor, "turn", 0, self._draw_lateness)

    def duration(self, actor: str, nominal: int) -> int:
        return self._choose(actor, "duration", nominal, self._draw_duration)

    def notice(self, actor: str) -> int:
        """Nanoseconds until news from the actor arrives, or WHEN_ASKED."""
        return self._choose(actor, "notice", WHEN_ASKED, self._draw_notice)

    def chance(self, actor: str, probability: float) -> bool:
        """Nominally a fixed sequence of draws, so things happen at their rate with no seed."""
        if actor not in self._nominal_draws:
            self._nominal_draws[actor] = random.Random(actor)
        nominal = self._nominal_draws[actor].random() < probability
        return bool(self._choose(actor, "chance", nominal, lambda _: self._random() < probability))

    def _choose(self, actor: str, kind: str, nominal: int, draw: Callable[[int], int]) -> int:
        if self.seed is not None:
            return draw(nominal)
        ordinal = self._ordinals.get((actor, kind), 0)
        self._ordinals[actor, kind] = ordinal + 1
        return self._departures.get((actor, kind, ordinal), nominal)

    def _draw_lateness(self, nominal: int) -> int:
        # Mostly a jitter of a few calls, and now and then as if the thread was descheduled.
        draw = self._random()
        if draw < 0.5:
            return nominal
        return int(self._random() * (10 * _US if draw < 0.95 else 300 * _US))

    def _draw_duration(self, nominal: int) -> int:
        draw = self._random()
        return int(nominal * (0.5 + draw if draw < 0.5 else 2 * draw))

    def _draw_notice(self, nominal: int) -> int:
        draw = self._random()
        if draw < 1 / 3:
            return nominal
        return 0 if draw < 2 / 3 else int(self._random() * 100 * _US)
