"""asyncio in modelled time: a loop that has nothing to do waits in the engine, not the system."""

from __future__ import annotations

import asyncio
import asyncio.selector_events
import itertools
import selectors
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from npusim.acl.python.turns.frames import Place, users_stack
from npusim.acl.python.turns.identity import give_serial, hashed_by_serial, serial_hash
from npusim.acl.python.turns.patches import Patch, SameAs
from npusim.acl.python.turns.stage import Stage, in_program, nanoseconds
from npusim.engine.endings import RunOver
from npusim.engine.thread import Blocking
from npusim.runtime import host_sync, threads
from npusim.runtime.host import HostThread
from npusim.runtime.stuck import AwaitedByTasks
from npusim.support.units import SECOND
from npusim.trace.records import Record
from npusim.trace.stacks import Stack

_Loop: Any = asyncio.selector_events.BaseSelectorEventLoop
_real_select, _real_write_to_self = selectors.DefaultSelector.select, _Loop._write_to_self
_real_as_completed = asyncio.as_completed
_RealFuture: Any = asyncio.Future
_RealTask: Any = asyncio.Task

_MOST_STEPS = 1_000
_SHORT_STEP = 50_000
_FIX = (
    "resolve what the tasks await on every path, errors included; from another thread or a "
    "callback, do so with `loop.call_soon_threadsafe`"
)


class _Bell:
    """How other threads wake one loop."""

    def __init__(self) -> None:
        self.sleepers: host_sync.Condition | None = None
        self.rung_by: dict[int, Record] = {}
        """Each thread's last `call_soon_threadsafe` that the loop is yet to be ordered after."""


def _bell(stage: Stage, loop: Any) -> _Bell:
    bells: dict[Any, _Bell] = stage.parts.setdefault(_Bell, {})
    return bells.get(loop) or bells.setdefault(loop, _Bell())


def _write_to_self(loop: Any) -> None:
    _real_write_to_self(loop)
    if (stage := Stage.active) is None or stage.scheduler.ending is not None:
        return
    bell = _bell(stage, loop)

    def rouse() -> None:
        stage.scheduler.changes += 1
        if bell.sleepers is not None:
            bell.sleepers.rouse()

    if (found := in_program()) is None:
        stage.driver.soon(rouse)
        return
    host = stage.enter(found[1])
    try:
        bell.rung_by[host.id] = host.note("loop.call_soon_threadsafe")
        rouse()
        stage.driver.offer_turn()
    finally:
        stage.driver.leave()


def _select(self: Any, timeout: float | None = None) -> Any:
    loop: Any = asyncio._get_running_loop()
    found = in_program() if getattr(loop, "_selector", None) is self else None
    if found is None:
        return _real_select(self, timeout)
    stage, where = found
    bell = _bell(stage, loop)
    wait = None if timeout is None else nanoseconds(max(timeout, 0))
    if wait != 0 and len(self.get_map()) > 1:
        events = _wait_for_real_io(stage, where, loop, wait)
    else:
        stage.call(where, _wait, bell, loop, wait)
        events = _real_select(self, 0)
    if bell.rung_by or len(events) > 0:
        host = stage.enter(where)
        links, bell.rung_by = tuple(bell.rung_by.values()), {}
        stage.scheduler.changes += 1
        if links:
            host.note("asyncio.wake", links)
        stage.driver.leave()
    return events


def _wait(host: HostThread, bell: _Bell, loop: Any, timeout: int | None) -> Blocking[None]:
    if timeout == 0 or loop._ready:
        host.scheduler.spend(host.process.call_time)
        return
    bell.sleepers = bell.sleepers or host_sync.Condition(host, "loop")
    awaited = AwaitedByTasks("its event loop to be woken", fix=_FIX, tasks=lambda: _awaits(loop))
    yield from bell.sleepers.wait(host, timeout, None, host_sync.Wording("asyncio.wait", awaited))


def _wait_for_real_io(stage: Stage, where: Place, loop: Any, timeout: int | None) -> Any:
    """Outside the engine, like any real I/O, so that the turn is lost if others need it."""
    deadline = stage.call(where, lambda host: host.deadline(timeout))
    if (events := _make_way(stage, where, loop, deadline)) or loop._ready:
        return events or _real_select(loop._selector, 0)
    left = None if deadline is None else max(0, deadline - stage.scheduler.now)
    events = _real_select(loop._selector, None if left is None else left / SECOND)
    if not events and deadline is not None:
        stage.call(where, lambda host: threads.sleep(host, max(0, deadline - host.scheduler.now)))
    return events


def _make_way(stage: Stage, where: Place, loop: Any, deadline: int | None) -> Any:
    """For whatever is due soon, at a real pace. The loop's timeouts can't spare a whole grace."""
    scheduler = stage.scheduler
    horizon = scheduler.now + round(min(stage.driver.watch.grace, 1) * SECOND)
    horizon = horizon if deadline is None else min(horizon, deadline)
    for _ in range(_MOST_STEPS):
        dues = stage.call(where, lambda host: scheduler.first_due())
        due = min((each for each in dues if each is not None), default=horizon)
        if loop._ready or max(due, scheduler.now) >= horizon:
            break
        step = max(0, due - scheduler.now)
        if events := _real_select(loop._selector, step / SECOND if step > _SHORT_STEP else 0):
            return events
        stage.call(where, _wait, _bell(stage, loop), loop, step + _SHORT_STEP)
    return []


def _frames(task: Any) -> Iterator[FrameType]:
    """Innermost first."""
    frames: list[FrameType] = []
    coroutine = task.get_coro()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    return reversed(frames)


def _awaits(loop: Any) -> list[tuple[Stack, str]]:
    sites = []
    for task in sorted(asyncio.all_tasks(loop), key=hash):
        if stack := next(filter(None, map(users_stack, _frames(task))), None):
            sites.append((stack, f"task `{task.get_name()}` awaits here"))
    return sites


class Future(_RealFuture, metaclass=SameAs):  # type: ignore[misc]
    same_as = _RealFuture
    __hash__ = serial_hash

    def __init__(self, *, loop: Any = None) -> None:
        give_serial(self)
        _RealFuture.__init__(self, loop=loop)


class Task(_RealTask, metaclass=SameAs):  # type: ignore[misc]
    same_as = _RealTask
    __hash__ = serial_hash

    def __init__(self, coro: Any, *, name: Any = None, **keywords: Any) -> None:
        give_serial(self)
        if name is None and (found := in_program()) is not None:
            name = f"Task-{next(found[0].parts.setdefault(Task, itertools.count(1)))}"
        _RealTask.__init__(self, coro, name=name, **keywords)
        if (stage := Stage.active) is not None:
            stage.parts.setdefault(_RealTask, weakref.WeakSet()).add(self)


def hush_tasks(stage: Stage) -> None:
    """It is not their fault if the run's end cut them short."""
    for task in stage.parts.get(_RealTask, ()):
        task._log_destroy_pending = False
        if task.done() and not task.cancelled() and isinstance(task._exception, RunOver):
            task._log_traceback = False


def _as_completed(fs: Any, *, timeout: float | None = None) -> Any:
    """The original starts coroutines in the order of a set."""
    if asyncio.isfuture(fs) or asyncio.iscoroutine(fs) or asyncio._get_running_loop() is None:
        return _real_as_completed(fs, timeout=timeout)
    tasks = [asyncio.ensure_future(each) for each in dict.fromkeys(fs)]
    return _real_as_completed(tasks, timeout=timeout)


PATCHES = [
    Patch(selectors.DefaultSelector, "select", _select),
    Patch(_Loop, "_write_to_self", _write_to_self),
    Patch(asyncio, "Future", Future, everywhere=True),
    Patch(asyncio, "Task", Task, everywhere=True),
    Patch(asyncio, "as_completed", _as_completed, everywhere=True),
    *hashed_by_serial(asyncio.tasks._GatheringFuture),  # type: ignore[attr-defined]
]
