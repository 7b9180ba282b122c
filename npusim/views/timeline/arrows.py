"""Which of the links between bars are drawn, and as what."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from npusim.views.timeline.model import Arrow, ArrowKind, Bar


def arrows_of(bars: list[Bar]) -> list[Arrow]:
    arrows: list[Arrow] = []
    # One call queues all the tasks of a replay, so it takes more to tell them apart.
    task_of = {(b.call, b.task, b.name): i for i, b in enumerate(bars) if b.call is not None}
    # The first call in a callback repeats the callback's own edges.
    inherited = {(bar.lane, e) for bar in bars if bar.sort == "callback" for e in bar.after}
    told: set[tuple[int, int | None]] = set()
    for index, bar in enumerate(bars):
        if bar.call is not None and not bar.replayed:
            arrows.append(Arrow("queue", bar.call, index))
        blamed = None
        if bar.origin is not None and bar.state in ("failed", "skipped"):
            key = bar.origin, bar.lane if bar.sort == "task" else None
            if key not in told and (bar.sort != "task" or bar.state == "skipped"):
                told.add(key)
                blamed = bar.origin
                arrows.append(Arrow("skip" if bar.sort == "task" else "report", blamed, index))
        if bar.sort == "callback":
            # Its edges are to the call that queued it, or to the task whose failure it is told of.
            if bar.after:
                task = task_of.get((bar.after[0], bar.task, bar.name), bar.after[0])
                arrows.append(Arrow("callback", task, index))
        else:
            arrows += [
                Arrow(_kind(bars[earlier], bar), earlier, index)
                for earlier in bar.after
                if earlier != blamed and bars[earlier].lane != bar.lane
                if not (bar.depth and (bar.lane, earlier) in inherited)
                if not (bar.sort == "task" and bars[earlier].sort == "callback")
                if not (bar.replayed and bars[earlier].call != bar.call)  # the replay's own order
            ]
    return arrows


def stuck_arrows(bars: list[Bar], subjects: Iterable[list[int]]) -> Iterator[Arrow]:
    """`subjects` holds, for each event and notify, its tasks that never finished."""
    for tasks in subjects:
        calls = {bars[i].call or 0: i for i in tasks if bars[i].kind.startswith("record")}
        for index in tasks:
            wait = bars[index]
            if calls and wait.state == "waiting" and "whose record is queued" in wait.note:
                # The latest record queued before the wait, or else the first one after it.
                earlier = [call for call in calls if call < (wait.call or 0)]
                record = calls[max(earlier, default=min(calls))]
                if bars[record].lane != wait.lane:
                    yield Arrow("stuck", index, record)


def _kind(tail: Bar, head: Bar) -> ArrowKind:
    if head.sort == "task":
        return "event"
    return "sync" if tail.sort == "task" else "thread"
