"""Decides when a real thread that makes no call loses its turn. Only here does real time count.

Such a thread may be working, and then the run must wait: if another ran meanwhile, the log would
depend on the machine's speed. Or it may be waiting for another thread in a way that we can't see,
and then the run would never end unless that one gets the turn. What the thread is seen to do
decides which is assumed:

- It spins: it runs, and keeps coming back to the same state. It loses its turn after one grace, and
  modelled time may jump to whatever is due next.
- It is in real I/O: it sleeps in the kernel. It loses its turn after one grace, and modelled time
  keeps pace with its sleep, so no timeout runs out earlier than it would on hardware.
- It computes, or waits for a subprocess. Modelled time stands still. A spin that counts its rounds
  looks the same, so after many graces it too loses its turn, and time keeps pace with it. A
  subprocess that is blocked on a pipe or a lock lets ready threads go on after one grace.

A turn is taken only for another thread that is due, or for device work that could end the wait.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, TypeAlias

import attrs

from npusim.engine.observer import NoObserver, Observer, Reading
from npusim.engine.scheduler import Scheduler
from npusim.engine.thread import Thread, Wait

Activity: TypeAlias = Literal["computes", "subprocess", "spins", "io"]

DEFAULT_SECONDS = 1.0

# In graces.
WORK_KEEPS_THE_TURN = 60
SPIN_LIMIT = 10
IO_LIMIT = 60
_IO_IS_IDLE = 10

# In samples.
_REPEATS_OF_A_SPIN = 10
_REPEATS_BEFORE_A_JUMP = 2
_NEW_STATES_OF_WORK = 64

_TURNS_BETWEEN_LOOKS = 256
_SECOND = 1_000_000_000
_SHORT_TICK = 0.004
_LONGEST_TICK = 0.25
_BUSY_SHARE = 0.05
"""A thread that is asleep at two looks, and used less of a processor between them, slept."""


@attrs.define(eq=False)
class Silence:
    """One stay of a thread in the program's own code. Seconds are its own: running or asleep."""

    thread: Thread
    horizon: float
    """How far modelled time may go before the thread is back."""
    may_be_waiting: bool
    """Even if it seems to work."""
    reading: Reading | None = None
    activity: Activity = "computes"
    seconds: float = 0.0
    seconds_running: float = 0.0
    seconds_unchanged: float = 0.0
    """Running, since the last sample that was new."""
    seconds_asleep: float = 0.0
    """Since it, or a subprocess of its own, last worked."""
    seconds_unwoken: float = 0.0
    seconds_alone: float = 0.0
    """While nothing else could go on."""
    stack: Sequence[tuple[str, int]] = ()
    """Where it was when it lost its turn, or the run was stopped."""
    states: set[Hashable] = attrs.field(factory=set)
    repeats: int = 0
    """Samples in a row that were among `states`."""
    new_states: int = 0
    """Samples in a row that were not."""
    quiet_repeats: int = 0
    """Repeats since anything else last ran."""

    @property
    def is_busy(self) -> bool:
        return self.activity in ("spins", "computes")

    def note_time(self, reading: Reading | None, elapsed: float, is_the_only_one: bool) -> float:
        """Say how many of the elapsed seconds were the thread's own."""
        before, self.reading = self.reading, reading
        if before is None or reading is None:
            return 0.0
        ran = used = min(reading.seconds - before.seconds, elapsed)
        if is_the_only_one:
            used = max(ran, min(reading.process_seconds - before.process_seconds, elapsed))
        is_busy = used >= _BUSY_SHARE * elapsed
        if before.is_asleep and reading.is_asleep and not is_busy:
            # A child that has just ended may not have woken its parent yet.
            children = before.children, reading.children
            self.activity = "io" if children == ("none", "none") else "subprocess"
            is_idle = "working" not in children
            self.seconds_asleep = self.seconds_asleep + elapsed if is_idle else 0.0
            is_unwoken = self.activity == "io" and not ran
            self.seconds_unwoken = self.seconds_unwoken + elapsed if is_unwoken else 0.0
            used = elapsed
        elif is_busy or (ran and not before.is_asleep and not reading.is_asleep):
            self.activity = "spins" if self.repeats >= _REPEATS_OF_A_SPIN else "computes"
            self.seconds_running += used
            self.seconds_unchanged += used
            self.seconds_asleep = self.seconds_unwoken = 0.0
        else:  # it waited for a processor, or for a disk
            return 0.0
        self.seconds += used
        return used

    def note_state(self, state: Hashable) -> None:
        if state in self.states:
            self.repeats, self.new_states = self.repeats + 1, 0
            self.quiet_repeats += 1
        else:
            self.states.add(state)
            self.repeats, self.new_states, self.quiet_repeats = 0, self.new_states + 1, 0
            self.seconds_unchanged = 0.0
        self.activity = "spins" if self.repeats >= _REPEATS_OF_A_SPIN else "computes"


class Watch:
    def __init__(self, scheduler: Scheduler, grace: float) -> None:
        self.grace = grace
        self.observer: Observer = NoObserver()
        self.computing_limit = math.inf
        """Seconds of computing after which the run is stopped."""
        self.device_writes_to_host: Callable[[], bool] = lambda: False
        self.has_lost_a_child: Callable[[], bool] = lambda: False
        """A child process has failed for want of emulation, which the front end reports."""
        self.on_computing: Callable[[float], None] = lambda seconds: None
        self.on_turn_lost: Callable[[Silence], None] = lambda silence: None
        self.on_giving_up: Callable[[list[Silence]], None] = lambda silences: None
        self.away: dict[Thread, Silence] = {}
        """Those that have lost their turn."""
        self._scheduler = scheduler
        self._holder: Silence | None = None
        self._stay = -1
        # Once a turn has been lost the run may not replay, so there is no reason to wait again.
        self._has_taken_a_turn = False
        self._has_taken_a_busy_turn = False
        self._has_taken_a_working_turn = False
        self._scene: tuple[int, list[Silence]] = (-1, [])
        self._next_due: int | None = None
        self._turns_since_look = 0

    @property
    def tick(self) -> float:
        """Seconds between looks."""
        holder = self._holder
        is_undecided = (
            holder is not None
            and self._is_sampled(holder)
            and holder.new_states < _NEW_STATES_OF_WORK
        )
        is_short = self._has_taken_a_turn or is_undecided
        return min(self.grace / 4, _SHORT_TICK if is_short else _LONGEST_TICK)

    def look(self, holder: Thread | None, stay: int, elapsed: float) -> None:
        """Observe the silent threads, of which `holder` may then lose its turn.

        `holder` has the turn and is in its own code; `stay` tells one such stay from the next.
        """
        if holder is None or stay != self._stay:
            self._holder, self._stay = None, stay
        elif self._holder is None:
            self._holder = Silence(holder, self._scheduler.now, self._has_taken_a_working_turn)
        self._turns_since_look = 0
        if not (silences := self._silences()):
            return
        self._notice_others(silences)
        for silence in silences:
            self._observe(silence, elapsed, is_the_only_one=len(silences) == 1)
        if self._holder is not None and self._holds_others_up(self._holder):
            self._take_turn(self._holder)

    def _silences(self) -> list[Silence]:
        return [*self.away.values(), *filter(None, [self._holder])]

    def _notice_others(self, silences: list[Silence]) -> None:
        """Whatever else runs may end a spin or answer a read, so it starts the counts afresh."""
        scheduler = self._scheduler
        caller = scheduler.current if self._holder is None else None
        threads = [thread for _, thread in scheduler.due_threads()] + [*filter(None, [caller])]
        scene, next_due = (scheduler.changes, silences), self._first_due(with_reports=False)
        has_moved = scene != self._scene or not all(map(scheduler.only_repeats, threads))
        for silence in silences:
            if has_moved or self._awaits_device(silence):
                silence.seconds_alone = 0.0
            if next_due != self._next_due or (caller and caller.answer != "no callback"):
                silence.quiet_repeats = 0
        self._scene, self._next_due = scene, next_due

    def _observe(self, silence: Silence, elapsed: float, is_the_only_one: bool) -> None:
        reading = self.observer.read(silence.thread)
        if not (seconds := silence.note_time(reading, elapsed, is_the_only_one)):
            return
        silence.seconds_alone += seconds
        if (
            self._is_sampled(silence)
            and (state := self.observer.sample(silence.thread)) is not None
        ):
            silence.note_state(state)
        if silence.activity == "computes":
            self.on_computing(silence.seconds_running)
        silence.may_be_waiting |= silence.seconds >= self.grace * WORK_KEEPS_THE_TURN
        if self._is_waiting(silence):
            silence.horizon += seconds * _SECOND
        if self._next_due is not None and self._may_jump(silence):
            silence.horizon = max(silence.horizon, self._next_due)

    def _is_waiting(self, silence: Silence) -> bool:
        """A program that has spun is likely to spin again, so less evidence will do."""
        if silence.may_be_waiting or silence.activity in ("spins", "io"):
            return True
        return self._has_taken_a_busy_turn and silence.is_busy and silence.repeats > 0

    def _is_sampled(self, silence: Silence) -> bool:
        return silence.is_busy and (silence.seconds >= self.grace or self._has_taken_a_busy_turn)

    def _may_jump(self, silence: Silence) -> bool:
        """Nothing comes of waiting in real time for what is due next."""
        if silence.activity == "spins":
            return silence.quiet_repeats >= _REPEATS_BEFORE_A_JUMP
        if silence.activity != "io" or silence.seconds_unwoken < self.grace * _IO_IS_IDLE:
            return False
        # Input may still come, so only sleeps are cut short: a timeout keeps its real length.
        return not any(thread.has_timeout for thread in self._scheduler.threads.values())

    def _first_due(self, with_reports: bool, with_device: bool = True) -> int | None:
        """`with_reports`: report threads count even if they have no callback to run."""
        dues = [
            due
            for due, thread in self._scheduler.due_threads()
            if with_reports or thread.woken or thread.answer != "no callback"
        ]
        if with_device and (due := self._scheduler.first_due()[1]) is not None:
            dues.append(due)
        return min(dues, default=None)

    def _awaits_device(self, silence: Silence) -> bool:
        """The device has work left, and that work could end the thread's wait."""
        if self._scheduler.first_due()[1] is None:
            return False
        if silence.activity == "spins" or len(self._scheduler.threads) > 1:
            return True
        return silence.activity == "computes" and self.device_writes_to_host()

    def _dues_of_the_ready(self) -> list[int]:
        """Of the threads that wait for nothing but the turn. A schedule may make them late."""
        now, threads = self._scheduler.now, self._scheduler.due_threads()
        return [due for due, thread in threads if (thread.next_due(now) or 0) <= now]

    def _holds_others_up(self, silence: Silence) -> bool:
        in_io, has_slept = silence.activity == "io", silence.seconds_asleep >= self.grace
        has_slept |= self._has_taken_a_turn and silence.seconds_asleep > 0
        if has_slept and self._dues_of_the_ready():
            return True
        if not self._is_waiting(silence) or not silence.seconds or (in_io and not has_slept):
            return False
        due = self._first_due(in_io or silence.activity == "spins", self._awaits_device(silence))
        return due is not None and due <= silence.horizon

    def _take_turn(self, silence: Silence) -> None:
        scheduler, thread = self._scheduler, silence.thread
        self._holder, self.away[thread] = None, silence
        self._has_taken_a_turn = True
        self._has_taken_a_busy_turn |= silence.is_busy
        self._has_taken_a_working_turn |= silence.is_busy and silence.may_be_waiting
        silence.stack = self.observer.stack(thread)
        self.on_turn_lost(silence)
        scheduler.threads_away += 1
        scheduler.block(thread, Wait(None))
        scheduler.current = None

    def gives_up(self) -> bool:
        """Report it, if the silent threads are all that is left and each has had its limit."""
        silences = self._silences()
        if (
            any(not s.is_busy and s.seconds >= self.grace for s in silences)
            and self.has_lost_a_child()
        ):
            return True  # it may be waiting for that child
        if not silences or not all(map(self._has_met_its_limit, silences)):
            return False
        for silence in silences:
            silence.stack = self.observer.stack(silence.thread)
        self.on_giving_up(silences)
        return True

    def _has_met_its_limit(self, silence: Silence) -> bool:
        seconds, limit = {
            "spins": (silence.seconds_unchanged, self.grace * SPIN_LIMIT),
            "io": (silence.seconds_unwoken, self.grace * IO_LIMIT),
            "computes": (silence.seconds_running, self.computing_limit),
            "subprocess": (0.0, math.inf),
        }[silence.activity]
        return min(seconds, silence.seconds_alone) >= limit

    def come_back(self, thread: Thread) -> None:
        del self.away[thread]
        self._scheduler.threads_away -= 1
        self._scheduler.changes += 1
        thread.wake()

    def next_thread(self) -> Thread | None:
        """The scheduler's, at the pace of those who are away. None: nobody yet, or the end."""
        scheduler = self._scheduler
        last, scheduler.current = scheduler.current, None
        horizon = min(silence.horizon for silence in self.away.values())
        self._turns_since_look += 1
        if last is None or not scheduler.is_in_long_loop(last):
            horizon = max(horizon, scheduler.now, *self._dues_of_the_ready())
        elif self._turns_since_look > _TURNS_BETWEEN_LOOKS:
            return None  # an endless loop of calls must not keep the watchdog out of the engine
        while scheduler.ending is None:
            thread_due, machine_due = scheduler.first_due()
            dues = [due for due in (thread_due, machine_due) if due is not None]
            if not dues or min(dues) > horizon:
                break
            if min(dues) != machine_due:
                return scheduler.next_thread()
            scheduler.step_machine()
        return None
