"""Runs each thread as a real thread, for front ends whose programs have no `await`.

The turn passes straight from thread to thread; each sleeps on its own lock until given it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from npusim.engine.endings import Crashed, Interrupted, RunOver
from npusim.engine.scheduler import Scheduler
from npusim.engine.thread import Blocking, Invoke, Thread, Wait

T = TypeVar("T")

_UNWIND_SECONDS = 1.0


class ThreadDriver:
    blocks_anywhere = True

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._real: dict[int, tuple[threading.Thread, threading.Lock]] = {}
        self._ended = threading.Event()
        scheduler.driver = self

    def start(self, thread: Thread, body: Blocking[None]) -> None:
        turn = threading.Lock()
        turn.acquire()
        real = threading.Thread(
            target=self._live, args=(thread, body, turn), name=thread.name, daemon=True
        )
        self._real[thread.id] = real, turn
        real.start()

    def run(self) -> None:
        try:
            self._hand_to(self._scheduler.next_thread())
            self._ended.wait()
        except KeyboardInterrupt:
            self._scheduler.end(Interrupted())
            self._ended.wait(_UNWIND_SECONDS)
            raise
        finally:
            # One at a time, so that their `finally` blocks run in a fixed order.
            for real, turn in list(self._real.values()):
                if turn.locked():
                    turn.release()
                real.join(_UNWIND_SECONDS)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Make a call, blocking or not, on the current thread. Others may run first."""
        self.stall(Wait(self._scheduler.now))
        result = function(*args)
        return self._drive(result) if isinstance(result, Generator) else result

    def stall(self, wait: Wait) -> None:
        scheduler = self._scheduler
        thread = scheduler.current
        if thread is None or scheduler.ending is not None:
            raise RunOver
        scheduler.block(thread, wait)
        following = scheduler.next_thread()
        if following is not thread:
            turn = self._real[thread.id][1]
            self._hand_to(following)
            turn.acquire()
        if scheduler.ending is not None:
            raise RunOver

    def _hand_to(self, thread: Thread | None) -> None:
        if thread is None:
            self._ended.set()
        else:
            self._real[thread.id][1].release()

    def _live(self, thread: Thread, body: Blocking[None], turn: threading.Lock) -> None:
        scheduler = self._scheduler
        turn.acquire()
        following = None
        try:
            if scheduler.ending is None:
                self._drive(body)
                scheduler.retire(thread)
                del self._real[thread.id]
                following = scheduler.next_thread()
        except RunOver:
            pass
        except BaseException as error:
            scheduler.end(Crashed(error, thread))
        self._hand_to(following)

    def _drive(self, steps: Blocking[T]) -> T:
        thread = self._scheduler.current
        assert thread is not None
        try:
            request = next(steps)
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
            self.stall(request)
            return thread.woken
        try:
            return request.function(*request.args)
        except Exception as error:
            if request.fatal:
                self._scheduler.halt(Crashed(error, thread))
            raise
