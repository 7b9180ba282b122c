"""Small programs for the model. Each keeps to a few themes, so that its operations meet."""

from tests.model.reference import WORD, Program

ROWS = ("row0", "row1")
LINES = (*ROWS, "col0", "col1")
SIGNALS = ("plain", "sync", "ex", "notify")
THEMES = (*SIGNALS, "kernels", "copies", "values", "host_funcs", "failures", "locks", "queues")

# A phrase is one operation, or a few that belong together. "work" is any task on memory, "host"
# any use of pinned memory, and a signal's theme says what is recorded, awaited or reset. "again"
# repeats the phrase's first operation.
_EVENTS = ["record", "work record", "record wait work", "wait work", "wait", "record wait"]
_EVENTS += ["work record wait work"] * 3 + ["work record again wait work"]
_LOOKS = ["sync_event", "query_event", "reset", "work record query_event look", "sync_event look"]
PHRASES = {
    "base": ["update", "sync", "read_now", "query"],
    "kernels": [
        "kernel",
        "kernel",
        "kernel again",
        "update again again",
        "update_all",
        "sync_device",
        "checkpoint",
    ],
    "copies": ["copy", "copy", "host", "memcpy", "upload", "work query look"],
    **dict.fromkeys(("plain", "sync", "ex"), _EVENTS + _LOOKS),
    "notify": _EVENTS,
    "values": [
        *("write_value", "work write_value", "write_value wait_value", "wait_value work"),
        *("work write_value wait_value work", "read_word", "upload_word"),
    ],
    "host_funcs": ["host_func", "host_func", "work", "host", "checkpoint"],
    "failures": ["trap", "work trap", "trap work", "sync_device"],
    "locks": ["lock host unlock", "lock work unlock", "lock sync unlock", "host"],
    "queues": ["host put", "work put", "put", "get", "get look"],
}


def program(*threads, streams=2, stop=False):
    """Main spawns any thread that is left, and at its end joins all and looks at the memory."""
    main, *others = map(tuple, threads)
    children = range(1, len(threads))
    spawns = tuple(("spawn", t) for t in children if ("spawn", t) not in main)
    joins = tuple(("join", t) for t in children)
    looks = [("read_now", ("device", "all")), ("read", ("pinned", "all")), ("read_now", WORD)]
    return Program(((*spawns, *main, *joins, ("sync_device",), *looks), *others), streams, stop)


def _operation(pick, name, s, event):
    def region(buffer, parts=ROWS):
        return buffer, pick(parts)

    def ends():  # of a copy, which must be contiguous
        return (region("device"), region("pinned"))[:: pick((1, -1))]

    match name:
        case "work" | "look":
            names = ("update", "copy") if name == "work" else ("read_now", "host")
            return _operation(pick, pick(names), s, event)
        case "host":
            return pick(("read", "write")), region("pinned", LINES)
        case "host_func":
            return name, s, _operation(pick, "host", s, event)
        case "update":
            return name, s, region("device", LINES)
        case "update_all":
            return "update", s, ("device", "all")
        case "kernel":
            return name, s, region("device", LINES), region("device", LINES)
        case "copy":
            return name, s, *ends()
        case "memcpy":
            return name, *ends()
        case "read_now" | "upload":
            return name, region("device")
        case "read_word" | "upload_word":
            return "read_now" if name == "read_word" else "upload", WORD
        case "record" | "wait" | "reset":
            return name, s, event
        case "sync_event" | "query_event":
            return name, event
        case "write_value":
            return name, s, pick((1, 2))
        case "wait_value":
            return name, s, pick((1, 2)), pick(("geq", "eq"))
        case "sync" | "query" | "trap":
            return name, s
    return (name,)


def generate(pick, size, themes=THEMES):
    """`pick` chooses one item of a sequence."""
    streams, count = pick((2, 2, 3)), pick((1, 1, 2, 2, 3))
    chosen = pick(themes), pick(themes)
    threads = [[] for _ in range(count)]
    budget = size - (count - 1)  # each thread multiplies the orderings
    while budget > 0:
        theme, s, ops = pick((*chosen, *chosen, "base")), pick(range(streams)), []
        for name in pick(PHRASES[theme]).split():
            if name.startswith("wait"):
                s = (s + pick((1, 1, 0))) % streams
            ops.append(ops[0] if name == "again" else _operation(pick, name, s, theme))
        pick(threads).append(ops)
        budget -= len(ops)
    for t in range(1, count):
        threads[0].insert(pick(range(len(threads[0]) + 1)), [("spawn", t)])
    flat = [[op for ops in thread for op in ops] for thread in threads]
    return program(*flat, streams=streams, stop="failures" in chosen and pick((False, True)))
