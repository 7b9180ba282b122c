"""The bug zoo as data: what npusim must say of each program in scenarios/zoo."""

from typing import NamedTuple


class Bug(NamedTuple):
    kind: str
    """Of the error that a search must find."""
    lines: tuple[str, ...]
    """Each is part of a source line that the finding must site."""
    value: object
    """What the fixed twin returns."""
    says: str = ""
    """Words that the finding's message, sites or fix must hold."""
    warning: str = ""
    """The kind of a warning that must come with the error."""


# The nominal run of each is ok.
FOUND_BY_SEARCH = {
    "check-then-free": Bug("double_free", ("rt.free(keys)",), 14),
    "completion-order": Bug("exception", ("assert results ==",), [3, 18], "mixed up"),
    "free-after-timeout": Bug("use_after_free", ("launch(rank", "rt.free(scores)"), [1, 2, 3]),
    "late-callback": Bug("exception", ("assert logged ==",), [2, 4], "were logged"),
    "launch-can-fail": Bug(
        "exception", ("launch(shift", "launch(validate"), [[5, 6], "rejected"], "507035"
    ),
    "lock-order": Bug("deadlock", ("locks[first], locks[second]",), [[1, 2], [3, 4]], "one order"),
    "lock-ring": Bug("deadlock", ("locks[first], locks[second]",), [12, 9, 9], "`rank 2`"),
    "lost-update": Bug("exception", ('assert stats["tokens"]',), 4, "of 4 tokens"),
    "lost-wakeup": Bug("deadlock", ('state["alarm"].wait()',), [3, 6, 9]),
    "merged-notifies": Bug("deadlock", ("consumer.wait(decoded)",), 24, "don't add up"),
    "missed-value": Bug("deadlock", ("probe.wait_value(",), 4, "it holds 2"),
    "published-too-early": Bug("race", ("launch(build", 'read_now(cache["table"])'), [4, 36]),
    "report-thread-stops-early": Bug("deadlock", ("stream.callback(",), [[2, 4, 6]], "has ended"),
    "reset-under-waiter": Bug(
        "deadlock", ("right.wait(ready)",), [[2, 4, 6], [10, 20, 30]], "was reset", "event_reused"
    ),
    "shared-event": Bug("race", ("memcpy(reply, row)", "reply.read()"), [[0, 1, 2], [10, 11, 12]]),
    "shutdown-race": Bug("invalid_handle", ("stream.query()", "stream.destroy()"), [1, 4, 9]),
    "slow-loader": Bug("wait_before_record", ("compute.wait(loaded)", "record(loaded)"), 14),
}

BUGS = FOUND_BY_SEARCH
CONTROL_FLOW = list(FOUND_BY_SEARCH)
