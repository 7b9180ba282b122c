"""Runs each thread as a real thread, for front ends whose programs have no `await`.

The turn passes straight from thread to thread; each sleeps on its own lock until given it. A thread
holds the engine's lock from `enter` to `leave`, except while it sleeps. That lets a watchdog take
the turn from one that stays too long in the program's own code.
"""

from __future__ import annotations

import _thread
import contextlib
import sys
from _thread import get_ident, start_new_thread
from collections import deque
from collections.abc import Callable
from time import monotonic
from types import GeneratorType
from typing import Any, NoReturn, TypeVar

from npusim.engine.endings import Crashed, Ending, Halted, Interrupted, RunOver
from npusim.engine.escape import raise_in_the_handler
from npusim.engine.grace import DEFAULT_SECONDS, Watch
from npusim.engine.scheduler import Scheduler
from npusim.engine.seat import Seat, held_lock, ring
from npusim.engine.thread import Blocking, Invoke, Thread, Wait

T = TypeVar("T")

_UNWIND_SECONDS = 2.0
_EVICTION_SECONDS = 0.05
_CALLS_AFTER_THE_END = 100


class ThreadDriver:
    blocks_anywhere = True

    def __init__(self, scheduler: Scheduler, grace: float = DEFAULT_SECONDS) -> None:
        self.watch = Watch(scheduler, grace)
        self.seated: dict[int, Seat] = {}
        """By the real thread's identifier."""
        self._scheduler = scheduler
        self._seats: dict[Thread, Seat] = {}
        self._engine: Any = _thread.RLock()  # type: ignore[attr-defined]
        self.in_engine: Callable[[], bool] = self._engine._is_owned
        self._stays = 0
        self._posted: deque[Callable[[], object]] = deque()
        self._adopted: tuple[Seat, Blocking[None]] | None = None
        self._is_adopting = self._is_over = False
        self._ended, self._alarm = held_lock(), held_lock()
        self._cleanup = contextlib.ExitStack()
        scheduler.driver = self

    # Calls

    def in_program(self) -> bool:
        """The caller is a thread of this run, and is not inside a call."""
        return get_ident() in self.seated and not self.in_engine()

    def enter(self) -> Thread:
        """Come from the program's code, with the turn. Pair it with `leave`, unless it raises."""
        seat = self.seated.get(get_ident())
        if seat is None or self.in_engine():
            self._refuse(seat)
        self._engine.acquire()
        seat.outside = False
        if self._scheduler.current is not seat.thread or self._scheduler.ending is not None:
            try:
                self._come_back(seat)
            except BaseException:
                self.leave()
                raise
        return seat.thread

    def leave(self) -> None:
        seat = self.seated[get_ident()]
        seat.outside, seat.left_after_the_end = True, self._scheduler.ending is not None
        self._stays += 1
        if self.in_engine():  # Ctrl-C can strike anywhere
            self._engine.release()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Make a call, blocking or not, between `enter` and `leave`. Others may run first."""
        self.offer_turn()
        now = self._scheduler.now
        result = function(*args)
        return self.drive(result, now) if type(result) is GeneratorType else result

    def offer_turn(self) -> None:
        scheduler = self._scheduler
        if scheduler.current is None or not scheduler.keeps_turn(scheduler.current):
            self.stall(Wait(scheduler.now))

    def drive(self, steps: Blocking[T], offered_at: int | None = None) -> T:
        """Carry out a call that blocks. The turn need not be offered twice at one moment."""
        thread = self._scheduler.current
        if thread is None:
            raise RunOver
        try:
            request = next(steps)
            if type(request) is Wait and request.on is None:
                if offered_at == request.deadline == self._scheduler.now:
                    request = steps.send(False)
            while True:
                try:
                    answer = self._answer(thread, request)
                except BaseException as error:
                    request = steps.throw(error)
                else:
                    request = steps.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _answer(self, thread: Thread, request: Wait | Invoke) -> Any:
        if isinstance(request, Wait):
            is_an_offer = request.on is None and request.deadline == self._scheduler.now
            if is_an_offer and self._scheduler.keeps_turn(thread):
                return False
            self.stall(request)
            return thread.woken
        self.leave()
        try:
            result = request.function(*request.args)
        except BaseException as error:
            self._enter_again()
            if request.fatal and isinstance(error, Exception):
                self._scheduler.halt(Crashed(error, thread))
            raise
        self._enter_again()
        return result

    def _enter_again(self) -> None:
        """As `enter`, for a caller that is itself inside, and so must be even if this raises."""
        seat = self._seat_in_engine()
        if self._scheduler.current is not seat.thread or self._scheduler.ending is not None:
            self._come_back(seat)

    def _seat_in_engine(self) -> Seat:
        if not self.in_engine():
            self._engine.acquire()
        seat = self.seated[get_ident()]
        seat.outside = False
        return seat

    def _refuse(self, seat: Seat | None) -> NoReturn:
        if seat is not None and self._scheduler.ending is not None:
            raise RunOver
        if self.in_engine():
            raise RuntimeError(
                "a kernel or a signal handler can't call the runtime; use a callback"
            )
        if self._scheduler.ending is not None:
            raise RuntimeError("the run has ended")
        raise RuntimeError("this thread was not started by the program during its run")

    # Turns

    def stall(self, wait: Wait) -> None:
        scheduler = self._scheduler
        thread = scheduler.current
        if thread is None or scheduler.ending is not None:
            raise RunOver
        scheduler.block(thread, wait)
        self._await_turn(self._seats[thread], self._next_thread())

    def _come_back(self, seat: Seat) -> None:
        if self._scheduler.ending is not None:
            self._turn_away(seat)
        self.watch.come_back(seat.thread)
        if self._scheduler.current is None:
            self._await_turn(seat, self._next_thread())
        else:
            self._sleep(seat)

    def _next_thread(self) -> Thread | None:
        while self._posted:
            self._posted.popleft()()
        return self.watch.next_thread() if self.watch.away else self._scheduler.next_thread()

    def _await_turn(self, seat: Seat, following: Thread | None) -> None:
        if following is not seat.thread:
            self._hand_to(following)
            self._sleep(seat)

    def _sleep(self, seat: Seat) -> None:
        try:
            self._engine.release()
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
            if self._adopted is not None:
                seat = self._adopted[0]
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

    # Beginnings and ends

    def start(self, thread: Thread, body: Blocking[None]) -> None:
        seat = self._seats[thread] = Seat(thread)
        if self._is_adopting:
            self._adopted, self._is_adopting = (seat, body), False
        else:
            start_new_thread(self._live, (seat, body))

    def run(self) -> None:
        """Run the threads that have been started, until the run ends."""
        try:
            with self._engine:
                start_new_thread(self._keep_watch, ())
                self._hand_to(self._next_thread())
            self._ended.acquire()
        finally:
            self._close()

    def adopt(self, start: Callable[[Blocking[None]], None]) -> None:
        """Make the caller the run's first thread, which `start` starts, until `finish`."""

        def body() -> Blocking[None]:
            yield Wait(None)  # stands for all that the caller does

        with self._engine:
            self._is_adopting = True
            start(body())
            assert self._adopted is not None
            seat, steps = self._adopted
            seat.ident, seat.outside = get_ident(), True
            self.seated[seat.ident] = seat
            self._cleanup.enter_context(seat.hearing_signals(lambda: self._is_over))
            if self._scheduler.next_thread() is not None:
                next(steps)
            start_new_thread(self._keep_watch, ())

    def finish(self, error: BaseException | None = None) -> None:
        """The adopted thread has returned, or raised `error`. Waits for the run's end."""
        assert self._adopted is not None
        seat, steps = self._adopted
        try:
            with contextlib.suppress(RunOver):  # an eviction that comes late
                self._seat_in_engine()
            self._seat_in_engine()
            self._adopted = None
            if isinstance(error, KeyboardInterrupt):
                self._scheduler.end(Interrupted())
            elif error is not None and self._scheduler.ending is None:
                self._scheduler.end(Crashed(error, seat.thread))
            self._play_out(seat, steps, self._enter_again)
            self._ended.acquire()
        finally:
            self._seats.pop(seat.thread, None)
            self.seated.pop(seat.ident, None)
            self._cleanup.close()
            self._close()

    def _live(self, seat: Seat, body: Blocking[None]) -> None:
        seat.ident = get_ident()
        self.seated[seat.ident] = seat
        try:
            seat.turn.acquire()
            self._engine.acquire()
            self._play_out(seat, body)
        except RunOver:
            pass
        finally:
            self.seated.pop(seat.ident, None)
            ring(seat.gone)

    def _play_out(
        self, seat: Seat, body: Blocking[None], first: Callable[[], None] = lambda: None
    ) -> None:
        """Run a thread to its end, pass the turn on, and let go of the engine."""
        scheduler, following = self._scheduler, None
        try:
            first()
            if scheduler.ending is None:
                self.drive(body)
                scheduler.retire(seat.thread)
                if scheduler.ending is None:
                    del self._seats[seat.thread]
                following = self._next_thread()
        except RunOver:
            pass
        except KeyboardInterrupt:
            scheduler.end(Interrupted())
            if seat.hears_signals:
                raise
        except BaseException as error:
            if not self._is_over:
                scheduler.end(Crashed(error, seat.thread))
        finally:
            self._seat_in_engine()
            self._hand_to(following)
            while self.in_engine():
                self._engine.release()

    def _turn_away(self, seat: Seat) -> NoReturn:
        """A thread that swallows `RunOver` again and again must still stop."""
        seat.calls_after_the_end += 1
        if seat.calls_after_the_end > _CALLS_AFTER_THE_END:
            if self._adopted is not None and seat is self._adopted[0]:
                raise_in_the_handler(sys._getframe())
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
