"""Builds a `Timeline` from log events, so that a live run and its saved log look the same.

It applies no rule of the runtime: whatever it shows, a record has said.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import attrs

from npusim.support.units import SECOND
from npusim.trace.codes import is_poll_answer
from npusim.trace.findings import other_frames
from npusim.trace.records import Record
from npusim.trace.stacks import Sharing, Stack
from npusim.trace.structured import event_fields
from npusim.views.timeline import wording
from npusim.views.timeline.arrows import arrows_of, stuck_arrows
from npusim.views.timeline.gauges import Gauges, subject_of
from npusim.views.timeline.model import (
    MARKS,
    Bar,
    Flag,
    Lane,
    Mark,
    Source,
    Spot,
    Strike,
    Timeline,
    Touch,
)
from npusim.views.timeline.naming import Event, Names
from npusim.views.timeline.sites import BarsByLine
from npusim.views.timeline.sources import read_sources

_TaskKey: TypeAlias = tuple[int | None, int | None, int | None]

_WAITING_CALLS = (
    *("aclrtSynchronize", "aclrtProcessReport", "join", "sleep"),
    *("signal.wait", "queue.get", "lock.acquire"),
    *("queue.put", "queue.join", "Event.wait", "Condition.wait", "condition.wait", "Barrier.wait"),
    *("Semaphore.acquire", "Future.result", "Future.exception", "futures.", "pool.idle"),
    "asyncio.wait",
)
_UNFINISHED = ("queued", "waiting", "running")


def timeline_of(records: Iterable[Record]) -> Timeline:
    """The timeline of an `Outcome.log`."""
    builder = Builder()
    for record in records:
        builder.add_record(record)
    return builder.finish()


def timeline_from_events(events: Iterable[Event]) -> Timeline:
    builder = Builder()
    for event in events:
        builder.add(event)
    return builder.finish()


class Builder:
    """Give it a run's events in order, or subscribe `add_record` to a run; then `finish` once."""

    def __init__(self) -> None:
        self._names = Names()
        self._bars: list[Bar] = []
        self._by_seq: dict[int, int] = {}
        self._sources: dict[tuple[tuple[str, int], ...], int] = {}
        self._queued: dict[_TaskKey, tuple[int, Event]] = {}
        """Tasks that have no record yet: the bar and the event of the call that queued each."""
        self._left: dict[int, int] = {}
        """For the call that queued an unfinished task, that task."""
        self._pending: dict[object, list[int]] = {}
        """For each event and notify, its unfinished tasks."""
        self._callbacks: dict[int | None, list[Event]] = {}
        self._inherited: dict[int, tuple[int, ...]] = {}
        self._strikes: list[Event] = []
        self._struck: dict[int, int] = {}
        self._aimed: dict[object, list[int]] = {}
        self._findings: list[Event] = []
        self._gauges = Gauges()
        self._shared: dict[Any, Any] = {}
        self._now = 0
        self._end: Event = {"name": "cut off", "ok": False}

    def add_record(self, record: Record) -> None:
        self.add({"event": record.event, **event_fields(record)})

    def add(self, event: Event) -> None:
        sort = event["event"]
        self._now = max(self._now, _ns(event.get("time", 0)))
        if sort in ("call", "query", "host"):
            self._call(event)
        elif sort in ("task", "unfinished"):
            self._task(event)
        elif sort == "callback":
            self._callback(event)
        elif sort == "fault":
            aim = (event["thread"], event["target"]) if event["task"] is None else _key(event)
            self._aimed.setdefault(aim, []).append(len(self._strikes))
            self._strikes.append(event)
        elif sort == "finding":
            self._findings.append(event["finding"])
        elif sort == "end":
            self._end = event

    def _call(self, event: Event) -> None:
        name, detail, code = event["name"], event.get("detail") or {}, event.get("code")
        self._names.learn(event, detail)
        is_answer = is_poll_answer(name, code)
        state = "waiting" if code is None else "failed" if code and not is_answer else "done"
        waits = code is None or name.startswith(_WAITING_CALLS)
        bar = self._bar(event, self._names.thread_lane(event), event["event"], state, waits)
        bar.label = sys.intern(wording.call_label(name))
        bar.note = sys.intern(wording.note(detail))
        bar.answer = wording.code_text(code) if is_answer else wording.answer(name, detail)
        self._hit((event["thread"], name))
        if (graph := event.get("captured")) is not None:  # it has no effect until a replay
            bar.label = sys.intern(f"capture {detail.get('kernel', bar.label)}")
            bar.note = sys.intern(f"captured into graph {graph}, not run; {bar.note}".rstrip("; "))
            return
        if event["task"] is not None and code == 0:
            self._queued[_key(event)] = len(self._bars) - 1, event
        if "last_error" in event:
            self._gauges.last_error(bar, self._names.lanes[bar.lane].label, event["last_error"])
        if code == 0 and (subject := subject_of(detail)):
            self._gauges.call(bar, len(self._bars) - 1, subject, self._names.of(*subject))

    def _task(self, event: Event) -> None:
        call, queueing = self._queued.pop(_key(event), (self._by_seq.get(event["call"]), {}))
        if replayed := event.get("replayed"):
            queueing = replayed
            self._names.learn_replayed(event)
        detail, kind, state = queueing.get("detail") or {}, event["kind"], event["state"]
        # A replay holds its stream, and the work is on the graph's own.
        waits = state == "waiting" or (kind.startswith(("wait", "graph")) and state != "queued")
        bar = self._bar(event, self._names.stream_lane(event), "task", state, waits)
        bar.kind, bar.call, bar.replayed = sys.intern(kind), call, bool(replayed)
        if subject := subject_of(detail):
            self._gauges.task(bar, subject)
            if state in _UNFINISHED:
                self._pending.setdefault(subject, []).append(len(self._bars) - 1)
        about = None if subject is None else self._names.of(*subject)
        bar.label = sys.intern(wording.task_label(kind, bar.name, about))
        if reason := event.get("reason"):
            bar.note = wording.note({"waits_for" if state in _UNFINISHED else "error": reason})
        elif algorithm := detail.get("algorithm"):
            bar.note = sys.intern(wording.note({"algorithm": algorithm}))
        if state in _UNFINISHED and call is not None and not replayed:
            self._left[call] = len(self._bars) - 1
        self._hit(_key(event))

    def _callback(self, event: Event) -> None:
        stack = self._callbacks.setdefault(event["thread"], [])
        if event["phase"] == "begin":
            stack.append(event)
            # A bar takes its place when it ends, so the calls inside it need its edges too.
            self._inherited[self._names.thread_lane(event)] = self._earlier(event)
        elif stack:
            self._close(stack.pop(), event["time"], event["seq"], "done")

    def _close(self, begin: Event, time: float, seq: int, state: str) -> None:
        event = {**begin, "start": begin["time"], "time": time, "seq": seq}
        bar = self._bar(event, self._names.thread_lane(event), "callback", state, False)
        bar.kind, bar.depth = begin["kind"], bar.depth + 1
        self._by_seq[begin["seq"]] = len(self._bars) - 1

    def _bar(self, event: Event, lane: int, sort: Any, state: str, waits: bool) -> Bar:
        name, end = sys.intern(event["name"]), _ns(event["time"])
        start = min(_ns(event["start"]), end) if "start" in event else end
        marks = self._marks(state, waits, bool(event.get("poisoned")))
        bar = Bar(
            lane, sort, sort, name, name, state, marks, start, end, self._at(event), event["seq"]
        )
        bar.task = event["task"]
        if "after" in event or lane in self._inherited:
            bar.after = tuple(dict.fromkeys(self._inherited.pop(lane, ()) + self._earlier(event)))
        if sort != "task":
            bar.depth = 2 * len(self._callbacks.get(event["thread"], ()))
        if event.get("code") and state != "done":
            bar.code = wording.code_text(event["code"])
        if origin := event.get("origin"):
            bar.origin = self._by_seq.get(origin["seq"])
        if accesses := event.get("accesses"):
            touches = tuple(
                [Touch(a["mode"], self._names.of("buffer", a["buffer"])) for a in accesses]
            )
            bar.touches = self._shared.setdefault(touches, touches)
        self._by_seq[event["seq"]] = len(self._bars)
        self._bars.append(bar)
        return bar

    def _marks(self, state: str, waits: bool, poisoned: bool) -> tuple[Mark, ...]:
        key = state, waits, poisoned
        if key not in self._shared:
            has = {"unfinished": state in _UNFINISHED, "waiting": waits, "poisoned": poisoned}
            self._shared[key] = tuple(mark for mark in MARKS if has.get(mark, mark == state))
        marks: tuple[Mark, ...] = self._shared[key]
        return marks

    def _earlier(self, event: Event) -> tuple[int, ...]:
        return tuple([self._by_seq[seq] for seq in event.get("after", ()) if seq in self._by_seq])

    def _at(self, place: Event) -> int:
        # A log from before there were stacks has only the line.
        frames = place, *(place.get("stack") or ())[1:]
        stack = tuple([(each["file"], each["line"]) for each in frames])
        return self._sources.setdefault(stack, len(self._sources))

    def _read_sources(self) -> list[Source]:
        stacks = [Stack.of(lines) for lines in self._sources]
        depths = list(map(Sharing(stacks).depth_of, stacks))
        sources = read_sources(list(map(Stack.frame, stacks, depths)))
        return [
            attrs.evolve(source, note=other_frames(stack, depth).strip(), stack=tuple(lines))
            for source, stack, depth, lines in zip(
                sources, stacks, depths, self._sources, strict=True
            )
        ]

    def _hit(self, aim: object) -> None:
        for strike in self._aimed.pop(aim, ()):
            self._struck[strike] = len(self._bars) - 1

    def finish(self) -> Timeline:
        self._close_the_rest()
        findings = self._flags()
        lanes = self._sorted_lanes()
        strikes = [
            Strike(event["name"], event["target"], _ns(event["time"]), self._struck.get(index))
            for index, event in enumerate(self._strikes)
        ]
        return Timeline(
            lanes,
            self._bars,
            [*arrows_of(self._bars), *stuck_arrows(self._bars, self._pending.values())],
            strikes,
            findings,
            list(self._gauges.all.values()),
            self._read_sources(),
            self._now,
            self._end["name"],
            self._end["ok"],
            self._end.get("replay", ""),
        )

    def _close_the_rest(self) -> None:
        """Callbacks that never returned, and the tasks of a log that was cut off."""
        now = self._now / SECOND
        for stack in self._callbacks.values():
            while stack:
                self._close(stack.pop(), now, 0, "running")
        for _, call in list(self._queued.values()):
            name = str((call.get("detail") or {}).get("kernel", wording.call_label(call["name"])))
            ids = {key: call[key] for key in ("thread", "device", "stream", "task", "file", "line")}
            ids["stack"] = call.get("stack")
            task = {"seq": 0, "time": now, "name": name, "kind": "task", "state": "queued"}
            self._task(ids | task | {"call": call["seq"]})

    def _flags(self) -> list[Flag]:
        if not self._findings:
            return []
        lines = BarsByLine(self._bars, self._names.lanes)

        def spot(site: Event) -> Spot:
            source, what = self._at(site), site["what"]
            if site.get("seq") and (bar := self._by_seq.get(site["seq"])) is not None:
                return Spot(source, what, self._left.get(bar, bar))
            return Spot(source, what, lines.meant_by(source, what))

        return [
            Flag(f["kind"], f["severity"], f["message"], f["fix"], tuple(map(spot, f["sites"])))
            for f in self._findings
        ]

    def _sorted_lanes(self) -> list[Lane]:
        lanes, moved = self._names.sorted_lanes()
        for bar in self._bars:
            bar.lane = moved[bar.lane]
        for gauge in self._gauges.all.values():
            gauge.lane = None if gauge.lane is None else moved[gauge.lane]
        return lanes


def _key(event: Event) -> _TaskKey:
    return event["device"], event["stream"], event["task"]


def _ns(seconds: float) -> int:
    return round(seconds * SECOND)
