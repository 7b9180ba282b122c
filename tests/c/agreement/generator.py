"""Programs that every front end can follow: a line for each call, as `name operand...`.

An operand is a number, `$N` for the handle or pointer in slot N, or `>N` for the slot that gets
what the call makes. A line is skipped if a slot that it reads is empty, as after a failed creation.
Interpreters write a line for each: its name, its code and, if it succeeded, what it gave.
"""

from hypothesis import strategies as st

WORDS = 8
"""Each buffer holds this many 32-bit integers."""

STREAMS, EVENTS, NOTIFY, DEVICE_BUFFERS, PINNED = (0, 1), (2, 3, 4), 5, (6, 7, 8), 9
GRAPH = 10

OPENING = [
    *(f"create_stream >{s}" for s in STREAMS),
    *(f"create_event >{e} {kind}" for kind, e in enumerate(EVENTS)),
    f"create_notify >{NOTIFY}",
    *(f"malloc >{b} {WORDS}" for b in DEVICE_BUFFERS),
    f"malloc_host >{PINNED} {WORDS}",
    *(f"upload ${b} {WORDS} {10 * b}" for b in (*DEVICE_BUFFERS, PINNED)),
]
CLOSING = [
    "sync_device",
    *(f"read ${b} {WORDS}" for b in (*DEVICE_BUFFERS, PINNED)),
    "last_error",
    *(f"free ${b}" for b in DEVICE_BUFFERS),
    f"free_host ${PINNED}",
    *(f"destroy_event ${e}" for e in EVENTS),
    f"destroy_notify ${NOTIFY}",
    *(f"destroy_stream ${s} 0" for s in STREAMS),
    "reset_device 0 0",
]

# In a phrase, s and t are the streams; a, b and c device buffers; p is pinned; e is an event, and
# x an Ex event; y is the notify and g the graph; n counts words; k is 0 or 1, and v any value.
TASKS = [
    "mix ${s} ${a} ${b} {n} {v}",
    "mix ${s} ${a} ${b} {n} {v}; record ${s} ${x}; wait ${t} ${x}; mix ${t} ${b} ${c} {n} {v}",
    "memset ${s} ${a} {n} {v}; notify ${s} ${y}; wait_notify ${t} ${y}; copy ${t} ${b} ${a} {n}",
    "copy ${s} ${a} ${p} {n}",
    "copy ${s} ${p} ${a} {n}",
    "download ${s} ${a} {n}",
    "slow ${s}; query ${s}",
    "write_value ${s} ${a} {v}",
    "record ${s} ${x}; sync_event ${x}; query_event ${x}",
    "capture ${s}; copy ${s} ${a} ${p} {n}; mix ${s} ${a} ${b} {n} {v}; end_capture >{g} ${s}; "
    "replay ${g} ${t}; replay ${g} ${t}; sync ${t} -1; destroy_graph ${g}",
]
CALLBACKS = ["host_func ${s} {v}", "mix ${s} ${a} ${b} {n} {v}; host_func ${s} {v}; heard", "heard"]
OPERATORS = ["add ${s} ${a} ${b} ${c} {n} {v}"] * 3
HOST = [
    "read ${a} {n}",
    "read ${p} {n}",
    "upload ${a} {n} {v}",
    "upload ${p} {n} {v}",
    "memcpy ${a} ${b} {n}",
    "sync ${s} -1",
    "sync_device",
    "last_error",
]
HAZARDS = [
    "trap ${s}",
    "trap ${s}; sync ${s} -1",
    "stop_mode ${s}",
    "slow ${s}; sync ${s} 1",
    "sync ${s} 0",
    "abort ${s}",
    "abort_device 0",
    "record ${s} ${e}",
    "wait ${s} ${e}",
    "reset_event ${s} ${e}",
    "query_event ${e}",
    "sync_event ${e}",
    "wait_notify ${s} ${y}",
    "wait_value ${s} ${a} {v}",
    "destroy_event ${e}",
    "destroy_stream ${s} {k}",
    "destroy_stream ${s} {k}; create_stream >{s}",
    "default_stream >{s}",
    "free ${a}",
    "free_host ${p}",
    "free ${a}; malloc >{a} {n}",
    "malloc >{a} 0",
    "memset ${s} ${a} 40 {v}",
    "copy ${s} ${a} ${b} 4000",
    "mix ${s} ${a} ${b} 40 {v}",
    "read ${a} 40",
    "capture ${s}",
    "capture ${s}; memset ${s} ${a} {n} {v}; end_capture >{g} ${s}",
    "end_capture >{g} ${s}",
    "replay ${g} ${s}",
    "set_device 1",
    "set_device 0",
    "set_device 7",
    "reset_device 0 {k}; set_device 0",
]


@st.composite
def _phrases(draw, phrases):
    def pick(items):
        return draw(st.sampled_from(items))

    (s, t), (a, b, c) = draw(st.permutations(STREAMS)), draw(st.permutations(DEVICE_BUFFERS))
    slots = {"s": s, "t": t, "a": a, "b": b, "c": c, "p": PINNED, "x": EVENTS[2], "y": NOTIFY}
    values = {"n": pick([WORDS, 2]), "k": pick([0, 1]), "v": pick(range(1, 9)), "e": pick(EVENTS)}
    return pick(phrases).format(g=GRAPH, **slots, **values).split("; ")


@st.composite
def programs(draw, careful=False, operators=False, callbacks=False):
    """A careful one waits after each phrase and misuses nothing, so no finding about it is true."""
    sound = _phrases(TASKS + HOST + OPERATORS * operators + CALLBACKS * callbacks)
    phrases = draw(
        st.lists(sound if careful else sound | _phrases(HAZARDS), min_size=4, max_size=16)
    )
    body = [line for phrase in phrases for line in phrase + ["sync_device"] * careful]
    return "".join(f"{line}\n" for line in OPENING + body + CLOSING)
