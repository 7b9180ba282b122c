"""Runs each thread as a real thread, for front ends whose programs have no `await`."""

from __future__ import annotations

import contextlib
from _thread import get_ident, get_native_id, start_new_thread
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any, NoReturn, TypeVar

from npusim.engine.baton import Baton
from npusim.engine.endings import Crashed, Interrupted, RunOver
from npusim.engine.grace import DEFAULT_SECONDS
from npusim.engine.scheduler import Scheduler
from npusim.engine.seat import Seat, ring, sleep_on
from npusim.engine.thread import Blocking, Invoke, Thread, Wait

T = TypeVar("T")


class ThreadDriver(Baton):
    blocks_anywhere = True

    def __init__(self, scheduler: Scheduler, grace: float = DEFAULT_SECONDS) -> None:
        super().__init__(scheduler, grace)
        self._is_adopting = False
        self._adopted_body: Blocking[None]
        self._cleanup = contextlib.ExitStack()
        self.on_enter: Callable[[], None] | None = None
        """Called by a thread as it comes from the program's code, before it waits for its turn."""
        scheduler.driver = self

    # Calls

    def in_program(self) -> bool:
        """The caller is a thread of this run, and is not inside a call."""
        seat = self.seated.get(get_ident())
        return seat is not None and seat.outside and not self.in_engine()

    def enter(self) -> Thread:
        """Come from the program's code, with the turn. Pair it with `leave`, unless it raises."""
        seat = self.seated.get(get_ident())
        if seat is None or not seat.outside:
            self._refuse(seat)
        self._engine.acquire()
        seat.outside = False
        if self.on_enter is not None:
            self.on_enter()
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
        return self.apply(function, args)

    def apply(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """As `call`, for arguments that are together already."""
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
            if offered_at == self._scheduler.now and self._is_an_offer(request):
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

    def _is_an_offer(self, request: Wait | Invoke) -> bool:
        now = self._scheduler.now
        return type(request) is Wait and request.on is None and request.deadline == now

    def _answer(self, thread: Thread, request: Wait | Invoke) -> Any:
        if isinstance(request, Wait):
            if self._is_an_offer(request) and self._scheduler.keeps_turn(thread):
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
        if self.on_enter is not None:
            self.on_enter()
        return seat

    def _refuse(self, seat: Seat | None) -> NoReturn:
        if seat is not None and self._scheduler.ending is not None:
            raise RunOver
        if seat is not None or self.in_engine():
            raise RuntimeError(
                "a kernel or a signal handler can't call the runtime; use a callback"
            )
        if self._scheduler.ending is not None:
            raise RuntimeError("the run has ended")
        raise RuntimeError("this thread was not started by the program during its run")

    # Beginnings and ends

    def start(self, thread: Thread, body: Blocking[None]) -> None:
        seat = self._seats[thread] = Seat(thread)
        if self._is_adopting:
            self._adopted, self._adopted_body, self._is_adopting = seat, body, False
        else:
            start_new_thread(self._live, (seat, body))

    def run(self) -> None:
        """Run the threads that have been started, until the run ends."""
        try:
            with self._engine:
                start_new_thread(self._keep_watch, ())
                self._hand_to(self._next_thread())
            sleep_on(self._ended)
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
            seat, steps = self._adopted, self._adopted_body
            seat.ident, seat.native_id, seat.outside = get_ident(), get_native_id(), True
            self.seated[seat.ident] = seat
            self._cleanup.enter_context(seat.hearing_signals(lambda: self._is_over))
            if self._scheduler.next_thread() is not None:
                next(steps)
            start_new_thread(self._keep_watch, ())

    def finish(self, error: BaseException | None = None) -> None:
        """The adopted thread has returned, or raised `error`. Waits for the run's end."""
        assert self._adopted is not None
        seat, steps = self._adopted, self._adopted_body
        try:
            with contextlib.suppress(RunOver):  # an eviction that comes late
                self._seat_in_engine()
            self._seat_in_engine()
            self._adopted, seat.calls_after_the_end = None, 0
            if isinstance(error, KeyboardInterrupt):
                self._scheduler.end(Interrupted())
            elif error is not None and self._scheduler.ending is None:
                self._scheduler.end(Crashed(error, seat.thread))
            self._play_out(seat, steps, self._enter_again)
            sleep_on(self._ended)
        finally:
            self._seats.pop(seat.thread, None)
            self.seated.pop(seat.ident, None)
            self._cleanup.close()
            self._close()

    def _live(self, seat: Seat, body: Blocking[None]) -> None:
        seat.ident, seat.native_id = get_ident(), get_native_id()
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
