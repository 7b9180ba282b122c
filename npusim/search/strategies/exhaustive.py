"""Every order of steps that matters: dynamic partial-order reduction, with sleep sets.

After each run we look for pairs of conflicting steps that nothing else orders, and plan a run
that reverses each (source sets: Abdulla et al., POPL 2014). Holding the turn works like holding
a lock, since a thread can be overtaken only where it waits.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import attrs

from npusim.engine.choices import ChoiceKey
from npusim.engine.endings import Finished
from npusim.engine.steering import SteeredScheduler, Step
from npusim.engine.thread import Thread
from npusim.runtime.footprint import PYTHON, Footprint, add_records, add_wait, before_step
from npusim.trace.records import Record

MAX_STEPS = 1_000


@attrs.define
class _Node:
    """A state in which there was a choice: of an actor's key, or of a value."""

    options: list[str | int]
    taken: str | int
    wanted: set[str | int]
    asleep: dict[str | int, Footprint]
    """Options that need no run from here: they were tried, and nothing since has conflicted."""
    footprint: Footprint | None = None
    """Of the step that is taken, once it has been."""


@attrs.define
class _Event:
    """A step of the current run."""

    actor: str
    sort: str
    node: _Node | None
    footprint: Footprint
    first_seq: int
    causes: list[int]
    """The events without which it could not have happened."""
    past: int = 0
    """A bit for each event that happens before it."""


class Exhaustive:
    def __init__(self) -> None:
        self.orderings = 0
        self.bounds: dict[str, None] = {}
        """What has kept the search from being complete."""
        self._path: list[_Node] = []
        self._thread: Thread

    def begin(self) -> None:
        """Make ready for a run."""
        self._events: list[_Event] = []
        self._records: list[Record] = []
        self._seqs = 0
        self._depth = 0
        self._asleep: dict[str | int, Footprint] = {}
        self._enabled_by: dict[Step, int] = {}
        self._is_redundant = self._is_cut_off = False
        self.scheduler: SteeredScheduler | None = None

    def __call__(self, record: Record) -> None:
        self._records.append(record)

    def pick(self, steps: Sequence[Step]) -> Step:
        self._close_event()
        if len(self._events) >= MAX_STEPS:
            self.bounds["steps"] = None
            self._is_cut_off = True
        awake = [step for step in steps if step.actor.key not in self._asleep]
        self._is_redundant |= not awake
        if self._is_cut_off or self._is_redundant:
            return steps[0]
        by_key: dict[str | int, Step] = {step.actor.key: step for step in steps}
        node = self._node(list(by_key), awake[0].actor.key) if len(steps) > 1 else None
        step = steps[0] if node is None else by_key[node.taken]
        if node is not None:
            self._asleep = dict(node.asleep)
        footprint, causes = Footprint(reads={PYTHON}), [self._enabled_by.pop(step, -1)]
        if isinstance(step.actor, Thread):
            self._thread = step.actor
        else:
            footprint, call = before_step(step.actor)
            causes += [self._event_of(call.seq)] if call else []
        self._events.append(
            _Event(step.actor.key, step.sort, node, footprint, self._seqs + 1, causes)
        )
        return step

    def decide(self, choice: ChoiceKey, nominal: int, other: int, odds: float) -> int:
        if self._is_cut_off or self._is_redundant or not self._events or not odds:
            return nominal
        self._events[-1].footprint.everything = True
        node = self._node([nominal, other], nominal)
        node.wanted.update(node.options)
        return int(node.taken)

    def _node(self, options: list[str | int], default: str | int) -> _Node:
        known = self._path[self._depth] if self._depth < len(self._path) else None
        if known is not None and set(known.options) != set(options):
            self.bounds["nondeterminism"] = None
            del self._path[self._depth :]
        if self._depth == len(self._path):
            self._path.append(_Node(options, default, {default}, dict(self._asleep)))
        self._depth += 1
        return self._path[self._depth - 1]

    def _close_event(self) -> None:
        records, self._records = self._records, []
        self._seqs += len(records)
        if self._is_cut_off or self._is_redundant:
            return
        assert self.scheduler is not None
        index = len(self._events) - 1
        for step in self.scheduler.steps.values():
            self._enabled_by.setdefault(step, index)
        if index < 0:
            return
        event = self._events[index]
        add_records(event.footprint, records)
        if event.sort == "call" and len(self.scheduler.threads) > 1:
            add_wait(event.footprint, self._thread, records)
        event.causes += [self._event_of(seq) for record in records for seq in record.after]
        self._asleep = {
            key: footprint
            for key, footprint in self._asleep.items()
            if not footprint.conflicts(event.footprint)
            and not (event.sort != "machine" and PYTHON in footprint.reads)
        }

    def _event_of(self, seq: int) -> int:
        return bisect.bisect_right(self._events, seq, key=lambda event: event.first_seq) - 1

    def finish(self) -> bool:
        """Take in the run that has ended. False if there is no other to try."""
        self._close_event()
        scheduler = self.scheduler
        assert scheduler is not None
        self.bounds |= scheduler.held_back
        self.orderings += not self._is_redundant
        if self._events and not self._is_redundant:
            # What never got to run might have, had it gone before the end.
            self._events[-1].footprint.everything |= not isinstance(scheduler.ending, Finished)
            for step in scheduler.steps.values():
                if step.sort == "resume":
                    causes = [self._enabled_by.get(step, -1)]
                    self._events.append(
                        _Event(step.actor.key, "resume", None, Footprint(), 0, causes)
                    )
        self._plan_reversals()
        return self._backtrack()

    def _plan_reversals(self) -> None:
        events = self._events
        last_of: dict[str, int] = {}
        last_thread_step = last_resume = -1
        for index, event in enumerate(events):
            for cause in (*event.causes, last_of.get(event.actor, -1)):
                if 0 <= cause < index:
                    event.past |= events[cause].past | 1 << cause
            if event.sort == "resume":
                if last_resume >= 0 and not event.past >> last_resume & 1:
                    self._reverse(last_resume, index)
                last_resume = index
            if event.sort != "machine":
                if last_thread_step >= 0:
                    event.past |= events[last_thread_step].past | 1 << last_thread_step
                last_thread_step = index
            for earlier in range(index - 1, -1, -1):
                if not event.past >> earlier & 1 and events[earlier].footprint.conflicts(
                    event.footprint
                ):
                    self._reverse(earlier, index)
                    event.past |= events[earlier].past | 1 << earlier
            if event.footprint.everything and event.node is not None:
                event.node.wanted.update(event.node.options)  # it may have disabled them
            last_of[event.actor] = index

    def _reverse(self, earlier: int, later: int) -> None:
        """Plan a run in which `later`, or a step on the way to it, comes before `earlier`."""
        events, node = self._events, self._events[earlier].node
        if node is None:
            return
        starters, between = [], 0
        for index in range(earlier + 1, later + 1):
            if index == later or not events[index].past >> earlier & 1:
                if not events[index].past & between:
                    starters.append(events[index].actor)
                between |= 1 << index
        enabled = [actor for actor in starters if actor in node.options]
        if not node.wanted.intersection(enabled):
            node.wanted.update(enabled[:1] or node.options)

    def _backtrack(self) -> bool:
        for event in self._events:
            if event.node is not None:
                event.node.footprint = event.footprint
        del self._path[self._depth :]
        while self._path:
            node = self._path[-1]
            node.asleep[node.taken] = node.footprint or Footprint(everything=True)
            untried = [o for o in node.options if o in node.wanted and o not in node.asleep]
            if untried:
                node.taken, node.footprint = untried[0], None
                return True
            self._path.pop()
        return False
