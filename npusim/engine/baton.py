"""Passes the turn straight from one real thread to the next; each sleeps on a lock of its own.

A thread holds the engine's lock for as long as it is inside a call, except while it sleeps. That
lets a watchdog take the turn from one that stays too long in the program's own code.
"""

from __future__ import annotations

import _thread
import sys
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any, NoReturn, cast

from npusim.engine.endings import Crashed, Ending, Halted, Interrupted, RunOver
from npusim.engine.escape import raise_in_the_handler
from npusim.engine.grace import Watch
from npusim.engine.scheduler import Scheduler
from npusim.engine.seat import Seat, held_lock, ring, sleep_on
from npusim.engine.thread import Thread, Wait

_UNWIND_SECONDS = 2.0
_EVICTION_SECONDS = 0.05
_CALLS_AFTER_THE_END = 100


class Baton:
    def __init__(self, scheduler: Scheduler, grace: float) -> None:
        self.watch = Watch(scheduler, grace)
        self.seated: dict[int, Seat] = {}
        """By the real thread's identifier."""
        self._scheduler = scheduler
        self._seats: dict[Thread, Seat] = {}
        self._engine: Any = cast(Any, _thread).RLock()
        self.in_engine: Callable[[], bool] = self._engine._is_owned
        self._stays = 0
        self._posted: deque[Callable[[], object]] = deque()
        self._adopted: Seat | None = None
        """The thread of whoever began the run, which can't be parked."""
        self._is_over = False
        self._ended, self._alarm = held_lock(), held_lock()

    def stall(self, wait: Wait) -> None:
        scheduler = self._scheduler
        thread = scheduler.current
        if thread is None or scheduler.ending is not None:
            raise RunOver
        while True:
            scheduler.block(thread, wait)
            if thread.on_interrupt is not None:
                scheduler.interrupt(thread)
            self._await_turn(self._seats[thread], self._next_thread())
            handler, thread.on_interrupt = thread.on_interrupt, None
            if handler is None or not handler(wait):
                return

    def seat_of(self, thread: Thread) -> Seat:
        return self._seats[thread]

    def is_away(self, thread: Thread) -> bool:
        """It has lost its turn, and is still in the program's own code."""
        return thread in self.watch.away

    def _come_back(self, seat: Seat) -> None:
        if self._scheduler.ending is None and seat.thread not in self.watch.away:
            self._scheduler.end(Interrupted())  # a signal handler raised in the middle of a switch
        if self._scheduler.ending is not None:
            self._turn_away(seat)
        self.watch.come_back(seat.thread)
        if self._scheduler.current is None:
            self._await_turn(seat, self._next_thread())
        else:
            self._sleep(seat)

    def _next_thread(self) -> Thread | None:
        if self._posted:
            self._run_posted()
        return self.watch.next_thread() if self.watch.away else self._scheduler.next_thread()

    def _await_turn(self, seat: Seat, following: Thread | None) -> None:
        if following is not seat.thread:
            self._hand_to(following)
            self._sleep(seat)

    def _sleep(self, seat: Seat) -> None:
        try:
            self._engine.release()
            if seat.hears_signals:
                sleep_on(seat.turn)
            else:
                seat.turn.acquire()
        except BaseException:  # from a signal handler
            self._scheduler.end(Interrupted())
            raise
        finally:
            self._engine.acquire()
        if self._scheduler.ending is not None:
            raise RunOver

    def _hand_to(self, thread: Thread | None) -> None:
        if thread is not None:
            self._seats[thread].turn.release()
        elif self._scheduler.ending is not None and not self._is_over:
            self._is_over = True
            ring(self._ended)
            if (seat := self._adopted) is not None:
                ring(seat.turn)
                if seat.outside and not seat.left_after_the_end:
                    seat.evict()

    def post(self, function: Callable[[], object]) -> None:
        """Have `function` run in the engine, between two turns. Safe from any thread."""
        self._posted.append(function)
        ring(self._alarm)

    def soon(self, function: Callable[[], object]) -> None:
        """As `post`, but at once if the caller has the turn, so that a replay is not spoiled."""
        seat = self.seated.get(get_ident())
        if self.in_engine() or (seat is not None and self._scheduler.current is seat.thread):
            with self._engine:
                function()
            if self._scheduler.current is None:
                ring(self._alarm)
        else:
            self.post(function)

    def await_news(self, seconds: float) -> bool:
        """From inside the engine: wait in real time for a `post`, and run it."""
        deadline = monotonic() + seconds
        while not self._posted and monotonic() < deadline:
            held_lock().acquire(timeout=0.001)
        has_come = bool(self._posted)
        self._run_posted()
        return has_come

    def _run_posted(self) -> None:
        while self._posted:
            self._posted.popleft()()

    def stop(self, ending: Ending) -> None:
        """End the run. Safe from any thread."""
        self.post(lambda: self._scheduler.end(ending))

    def _keep_watch(self) -> None:
        last = monotonic()
        while not self._is_over:
            tick = self.watch.tick
            self._alarm.acquire(timeout=tick)
            with self._engine:
                # Time for which the whole process stood still is not held against a thread.
                now = monotonic()
                seconds, last = min(now - last, 2 * tick + 0.02), now
                try:
                    self._look(seconds)
                except BaseException as error:
                    if not isinstance(error, RunOver):
                        self._scheduler.end(Crashed(error, None))
                    self._hand_to(None)
        self._free_the_adopted_thread()

    def _free_the_adopted_thread(self) -> None:
        """Its clean-up may block on threads that have stopped, as a process pool's does."""
        was_asleep = False
        while (seat := self._adopted) is not None and self.watch.away:
            self._alarm.acquire(timeout=_UNWIND_SECONDS / 2)
            with self._engine:
                is_blocked = self._adopted is seat and seat.outside
                reading = self.watch.observer.read(seat.thread) if is_blocked else None
                is_asleep = reading is not None and reading.is_asleep
                if is_asleep and was_asleep:
                    seat.left_after_the_end = False
                    seat.evict()
                was_asleep = is_asleep

    def _look(self, seconds: float) -> None:
        scheduler, holder = self._scheduler, self._scheduler.current
        while self._posted and scheduler.ending is None:
            self._posted.popleft()()
        if scheduler.ending is None:
            is_outside = holder is not None and self._seats[holder].outside
            self.watch.look(holder if is_outside else None, self._stays, seconds)
            if self.watch.gives_up():
                scheduler.end(Halted())
        if scheduler.ending is not None:
            self._hand_to(None)
        elif scheduler.current is None:
            self._hand_to(self._next_thread())

    def _turn_away(self, seat: Seat) -> NoReturn:
        """A thread that swallows `RunOver` again and again must still stop."""
        seat.calls_after_the_end += 1
        if seat.calls_after_the_end > _CALLS_AFTER_THE_END:
            if seat is self._adopted:
                raise_in_the_handler(sys._getframe(), seat.calls_after_the_end % 64)
            self._hand_to(None)
            self._engine.release()
            ring(seat.gone)
            held_lock().acquire()
        raise RunOver

    def _close(self) -> None:
        """Unwind the threads one at a time, so that their `finally` blocks run in a fixed order."""
        if self._scheduler.ending is None:
            self._scheduler.end(Interrupted())
        self._is_over = True
        ring(self._alarm)
        for seat in list(self._seats.values()):
            if not self._engine.acquire(timeout=_UNWIND_SECONDS):
                return  # a kernel that never returns
            if was_outside := seat.outside:
                seat.evict()
            ring(seat.turn)
            self._engine.release()
            if not seat.gone.acquire(timeout=_EVICTION_SECONDS if was_outside else _UNWIND_SECONDS):
                with self._engine:
                    if seat.outside:
                        seat.evict()
