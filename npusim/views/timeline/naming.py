"""What a run's threads, streams, events and buffers are called, and the lane that each gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from npusim.views.timeline.model import Lane

Event: TypeAlias = Mapping[str, Any]

_NAMED = ("event", "notify", "buffer")


class Names:
    def __init__(self) -> None:
        self.lanes: list[Lane] = []
        """In the order in which they were met."""
        self._lane_of: dict[tuple[int | None, int | None] | int | None, int] = {}
        self._names: dict[tuple[str, Any], str] = {}

    def learn(self, call: Event, detail: Event) -> None:
        name = detail.get("name")
        if call["name"] == "thread_start":
            self._names["thread", call["thread"]] = str(name)
        elif call["name"] == "aclrtCreateStream" and call["stream"] is not None:
            key = call["device"], call["stream"]
            self._names["stream", key] = f"stream {key[1]}" if name is None else str(name)
            self._lane_of.pop(key, None)  # an id can come again after `npusimReset`
        elif name is not None:
            self._names.update({(n, detail[n]): str(name) for n in _NAMED if n in detail})

    def learn_replayed(self, task: Event) -> None:
        """No call creates a graph's own streams."""
        label = task["replayed"]["lane"].removeprefix("stream `").replace("`", "")
        self._names["stream", (task["device"], task["stream"])] = label

    def of(self, noun: str, id: object) -> str:
        return self._names.get((noun, id)) or f"{noun} {id}"

    def thread_lane(self, event: Event) -> int:
        id = event["thread"]
        if id not in self._lane_of:
            self._lane_of[id] = len(self.lanes)
            self.lanes.append(Lane("thread", self.of("thread", id), None, id or 0))
        return self._lane_of[id]

    def stream_lane(self, event: Event) -> int:
        key = event["device"], event["stream"]
        if key not in self._lane_of:
            label = self._names.get(("stream", key), "default stream")
            self._lane_of[key] = len(self.lanes)
            self.lanes.append(Lane("stream", label, key[0] or 0, key[1] or 0))
        return self._lane_of[key]

    def sorted_lanes(self) -> tuple[list[Lane], dict[int, int]]:
        """Threads, then each device's streams; and for each lane's old index, its new one."""
        keys = [(lane.kind == "stream", lane.device or 0, lane.id) for lane in self.lanes]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        moved = {old: new for new, old in enumerate(order)}
        return _told_apart([self.lanes[old] for old in order]), moved


def _told_apart(lanes: list[Lane]) -> list[Lane]:
    """Threads that share a name get their ids, as they do in findings."""
    names = Counter(lane.label for lane in lanes if lane.kind == "thread")
    return [
        attrs.evolve(lane, label=f"{lane.label} (id {lane.id})")
        if lane.kind == "thread" and names[lane.label] > 1
        else lane
        for lane in lanes
    ]
