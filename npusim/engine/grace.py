"""The one place where real time counts: a thread that stays in its own code too long.

It may be spinning on a flag or blocked on real I/O, so it loses its turn, but only to something
that is due. While it is away, modelled time keeps pace with real time; otherwise every timeout in
the program would fire at once. If nothing else can go on for much longer still, the run is ended.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import attrs

from npusim.engine.scheduler import Scheduler
from npusim.engine.thread import Thread, Wait

Activity: TypeAlias = Literal["works", "spins", "unknown"]

DEFAULT_SECONDS = 1.0

# In graces.
_TO_LOSE_THE_TURN: dict[Activity, float] = {"works": 20, "spins": 1, "unknown": 1}
_TO_GIVE_UP: dict[Activity, float] = {"works": math.inf, "spins": 10, "unknown": 60}
_AT_REAL_PACE = 10

_SECOND = 1_000_000_000
_SHORT_TICK = 0.004
_LONGEST_TICK = 0.25


@attrs.define(eq=False)
class Silence:
    """A stay in the program's own code."""

    thread: Thread
    began: int
    """In modelled time."""
    seconds: float = 0.0
    activity: Activity = "unknown"
    stack: Sequence[tuple[str, int]] = ()
    """Where in the program it was last seen."""


class Watch:
    def __init__(self, scheduler: Scheduler, grace: float) -> None:
        self.grace = grace
        self.activity: Callable[[Thread], Activity] = lambda thread: "unknown"
        """A front end's guess at what a silent thread is doing."""
        self.stack_of: Callable[[Thread], Sequence[tuple[str, int]]] = lambda thread: ()
        self.on_turn_lost: Callable[[Silence], None] = lambda silence: None
        self.on_giving_up: Callable[[list[Silence]], None] = lambda silences: None
        self.away: dict[Thread, Silence] = {}
        self._scheduler = scheduler
        self._holder: Silence | None = None
        self._stay = -1
        self._has_taken_a_turn = False
        self._seconds_alone = 0.0
        """For how long the silent threads have been all that is left."""
        self._scene: tuple[int, list[Silence]] = (-1, [])

    @property
    def tick(self) -> float:
        """Seconds between looks. Once a replay is spoiled, patience has nothing left to save."""
        return min(self.grace / 4, _SHORT_TICK if self._has_taken_a_turn else _LONGEST_TICK)

    def look(self, holder: Thread | None, stay: int, seconds: float) -> None:
        """Count `seconds` against the silent threads, for which `holder` may lose its turn.

        `holder` has the turn and is in its own code; `stay` tells one such stay from the next.
        """
        if holder is None or stay != self._stay:
            self._holder, self._stay = None, stay
        elif self._holder is None:
            self._holder = Silence(holder, self._scheduler.now)
        for silence in self._silences():
            before, silence.seconds = silence.seconds, silence.seconds + seconds
            if int(4 * before / self.grace) != int(4 * silence.seconds / self.grace):
                silence.activity = self.activity(silence.thread)
                silence.stack = self.stack_of(silence.thread)
        self._count_alone(seconds)
        if self._holder is None or not self._holds_others_up(self._holder):
            return
        silence, self._holder = self._holder, None
        self.away[silence.thread] = silence
        self._scheduler.threads_away += 1
        self._has_taken_a_turn = True
        self.on_turn_lost(silence)
        self._scheduler.block(silence.thread, Wait(None))
        self._scheduler.current = None

    def _silences(self) -> list[Silence]:
        return [*self.away.values(), *filter(None, [self._holder])]

    def _count_alone(self, seconds: float) -> None:
        """Whatever else runs may end a spin or answer a read, so it starts the count afresh."""
        scheduler, holder = self._scheduler, self._scheduler.current
        in_vain = scheduler.polls_in_vain
        before = self._scene
        self._scene = scheduler.changes, [s for s in self._silences() if not in_vain(s.thread)]
        makes_calls = holder is not None and self._holder is None and not in_vain(holder)
        if makes_calls or self._scene != before or not scheduler.only_polls_remain():
            self._seconds_alone = 0.0
        else:
            self._seconds_alone += seconds

    def _holds_others_up(self, silence: Silence) -> bool:
        patience = self.grace * _TO_LOSE_THE_TURN[silence.activity]
        if silence.seconds < (self.tick / 2 if self._has_taken_a_turn else patience):
            return False
        dues = [due for due in self._scheduler.first_due() if due is not None]
        return bool(dues) and min(dues) <= self._horizon(silence)

    def gives_up(self) -> bool:
        """Report it, if the silent threads are all that is left and have had long enough."""
        silences = self._silences()
        if not silences or (self._scheduler.current is not None and self._holder is None):
            return False
        for silence in silences:
            seconds = min(silence.seconds, self._seconds_alone)
            if seconds < self.grace * _TO_GIVE_UP[silence.activity]:
                return False
        self.on_giving_up(silences)
        return True

    def _horizon(self, silence: Silence) -> float:
        """How far the clock may go. In the end it doubles each grace, to get past a long sleep."""
        real_pace = self.grace * _AT_REAL_PACE
        seconds = silence.seconds
        if seconds > real_pace and silence.activity != "works":
            seconds = real_pace * 2 ** min((seconds - real_pace) / self.grace, 200)
        return silence.began + seconds * _SECOND

    def real_seconds(self, modelled: float) -> float:
        """How long a wait for real I/O has to last, for that many modelled seconds to pass."""
        real_pace = self.grace * _AT_REAL_PACE
        if modelled <= real_pace:
            return modelled
        return real_pace + self.grace * math.log2(modelled / real_pace)

    def come_back(self, thread: Thread) -> None:
        del self.away[thread]
        self._scheduler.threads_away -= 1
        self._scheduler.changes += 1
        thread.wake()

    def next_thread(self) -> Thread | None:
        """The scheduler's, at the pace of those who are away. None: nobody yet, or the end."""
        scheduler = self._scheduler
        scheduler.current = None
        horizon = min(self._horizon(silence) for silence in self.away.values())
        while scheduler.ending is None:
            thread_due, machine_due = scheduler.first_due()
            dues = [due for due in (thread_due, machine_due) if due is not None]
            if not dues or min(dues) > max(horizon, scheduler.now):
                break
            if min(dues) != machine_due:
                return scheduler.next_thread()
            scheduler.step_machine()
        return None
