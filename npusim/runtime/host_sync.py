"""Locks, queues and signals between host threads. Their records carry the order that they give."""

from __future__ import annotations

from collections import deque
from typing import Any

from npusim.engine.thread import Blocking, Wait, Waiters
from npusim.runtime.call import Call
from npusim.runtime.host import Awaited, HostThread
from npusim.runtime.threads import told_apart
from npusim.trace.findings import place
from npusim.trace.records import CallRecord, HostRecord


class Primitive:
    def __init__(self, host: HostThread, noun: str) -> None:
        self.label = f"the {noun} made at {place(host.line)}"
        self._noun = noun
        self._id = host.process.number(noun)

    def call(self, host: HostThread, verb: str, changes: bool = False) -> Call:
        call = Call(host, f"{self._noun}.{verb}", changes=changes, form=HostRecord)
        call.record.detail = {self._noun: self._id}
        return call


class Lock:
    def __init__(self, host: HostThread) -> None:
        self._it = Primitive(host, "lock")
        self._holder: HostThread | None = None
        self._released: CallRecord | None = None
        self._waiters = Waiters()

    def acquire(self, host: HostThread) -> Blocking[None]:
        yield host.turn()
        with self._it.call(host, "acquire") as call:
            while (holder := self._holder) is not None:
                fix = "take locks in one order, and don't wait for anything while holding one"
                if holder is host:
                    fix = "a lock is not re-entrant: don't take it again while holding it"
                host.awaits(Awaited(f"{self._it.label}, which {told_apart(holder)} took", fix=fix))
                yield Wait(None, self._waiters)
            self._holder = host
            if self._released is not None:
                call.record.links = (self._released,)

    def release(self, host: HostThread) -> None:
        with self._it.call(host, "release") as call:
            self._holder, self._released = None, call.record
            self._waiters.wake_first()


class Queue:
    def __init__(self, host: HostThread, capacity: int | None) -> None:
        self._it = Primitive(host, "queue")
        self._capacity = capacity
        self._items: deque[tuple[Any, CallRecord]] = deque()
        self._freed: deque[CallRecord] = deque()
        """The gets that made the free places: a put that needs one is ordered after it."""
        self._puts = 0
        self._getters = Waiters()
        self._putters = Waiters()

    def put(self, host: HostThread, item: Any) -> Blocking[None]:
        yield host.turn()
        with self._it.call(host, "put", changes=True) as call:
            if (capacity := self._capacity) is not None:
                awaited = Awaited(f"room in {self._it.label}", fix="keep a consumer running")
                yield from host.until(lambda: len(self._items) < capacity, self._putters, awaited)
                if self._puts >= capacity:
                    call.record.links = (self._freed.popleft(),)
            self._puts += 1
            self._items.append((item, call.record))
            self._getters.wake_first()

    def get(self, host: HostThread, timeout: int | None) -> Blocking[tuple[bool, Any]]:
        yield host.turn()
        with self._it.call(host, "get") as call:
            awaited = Awaited(
                f"an item from {self._it.label}",
                fix="put a last item that tells the consumer to stop, or spawn it as a daemon",
                is_idle=True,
            )
            deadline = host.deadline(timeout)
            if not (yield from host.until(lambda: self._items, self._getters, awaited, deadline)):
                call.detail(timed_out=True)
                return False, None
            item, put = self._items.popleft()
            call.record.links, call.changes = (put,), True
            if self._capacity is not None:
                self._freed.append(call.record)
                self._putters.wake_first()
            return True, item


class Signal:
    def __init__(self, host: HostThread) -> None:
        self._it = Primitive(host, "signal")
        self._set_by: CallRecord | None = None
        self._waiters = Waiters()
        self._awaited = Awaited(
            f"{self._it.label} to be set",
            fix="set the signal on every path, errors included; and if it was made after the "
            "news that it stands for, look for that news again before waiting",
        )

    def set(self, host: HostThread) -> None:
        with self._it.call(host, "set", changes=self._set_by is None) as call:
            self._set_by = self._set_by or call.record
            self._waiters.wake_all()

    def is_set(self, host: HostThread) -> bool:
        with self._it.call(host, "is_set") as call:
            if self._set_by is None:
                host.awaits(self._awaited)
            return self._seen(call)

    def wait(self, host: HostThread, timeout: int | None) -> Blocking[bool]:
        yield host.turn()
        with self._it.call(host, "wait") as call:
            deadline = host.deadline(timeout)
            woken = yield from host.until(
                lambda: self._set_by, self._waiters, self._awaited, deadline
            )
            return woken and self._seen(call)

    def _seen(self, call: Call) -> bool:
        call.detail(result=self._set_by is not None)
        if self._set_by is not None:
            call.record.links = (self._set_by,)
        return self._set_by is not None
