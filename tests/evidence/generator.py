"""Random programs, some with bugs, each of which can be written in several styles.

A step is on the same line in every style, so findings can be compared by their outermost line.
"""

import random
from typing import NamedTuple

SIZE = 64

# Each call in Python, then in C. s and t are streams, d and e device buffers, h a pinned one.
CALLS = {
    "fill": ("acl.rt.memset_async({d}, 64, 7, 64, {s})", "aclrtMemsetAsync({d}, 64, 7, 64, {s})"),
    "upload": (
        "acl.rt.memcpy_async({d}, 64, {h}, {n}, 1, {s})",
        "aclrtMemcpyAsync({d}, 64, {h}, {n}, ACL_MEMCPY_HOST_TO_DEVICE, {s})",
    ),
    "download": (
        "acl.rt.memcpy_async({h}, 64, {d}, {n}, 2, {s})",
        "aclrtMemcpyAsync({h}, 64, {d}, {n}, ACL_MEMCPY_DEVICE_TO_HOST, {s})",
    ),
    "copy": (
        "acl.rt.memcpy({d}, 64, {e}, {n}, 3)",
        "aclrtMemcpy({d}, 64, {e}, {n}, ACL_MEMCPY_DEVICE_TO_DEVICE)",
    ),
    "record": ("acl.rt.record_event(event, {s})", "aclrtRecordEvent(event, {s})"),
    "wait": ("acl.rt.stream_wait_event({t}, event)", "aclrtStreamWaitEvent({t}, event)"),
    "sync": ("acl.rt.synchronize_stream({s})", "aclrtSynchronizeStream({s})"),
}
ACCESSES = {
    "load": ("seen.append(int(view_{h}[{i}]))", "seen += ((volatile char *){h})[{i}]"),
    "look": (
        "view = acl.util.ptr_to_numpy({h}, (64,), 2); PAUSE; seen.append(int(view[{i}]))",
        "seen += ((volatile char *){h})[{i}]",
    ),
    "store": ("view_{h}[{i}] = 3", "((volatile char *){h})[{i}] = 3"),
}
PHRASES = [
    *("fill", "upload", "download", "copy", "sync", "load", "store"),
    *("fill record wait", "download sync load", "download look sync", "store upload store"),
]

# Names that could be taken for a sign of what a function does.
NAMES = ["check_ret", "wait", "synchronize", "log_waiting", "verify", "ignore", "free", "f"]

PYTHON_OPENING = """\
import acl
from helpers import *
acl.init(), acl.rt.set_device(0)
s0, s1, event = (f()[0] for f in (acl.rt.create_stream, acl.rt.create_stream, acl.rt.create_event))
d0, d1 = (acl.rt.malloc(64, 0)[0] for _ in range(2))
h0, h1 = (acl.rt.malloc_host(64)[0] for _ in range(2))
view_h0, view_h1 = (acl.util.ptr_to_numpy(h, (64,), 2) for h in (h0, h1))
acl.rt.memset(d0, 64, 1, 64), acl.rt.memset(h0, 64, 1, 64)
seen = []
"""
PYTHON_CLOSING = """\
acl.rt.synchronize_device()
acl.rt.free_host(h0), acl.rt.free_host(h1), acl.rt.reset_device(0), acl.finalize()
"""
C_OPENING = """\
#include <stdlib.h>
#include "acl/acl.h"
static aclrtStream s0, s1; static aclrtEvent event; static void *d0, *d1, *h0, *h1; static int seen;
HELPERS
int main(void) {
aclInit(NULL); aclrtSetDevice(0); aclrtCreateStream(&s0); aclrtCreateStream(&s1);
aclrtCreateEvent(&event); aclrtMalloc(&d0, 64, 0); aclrtMalloc(&d1, 64, 0);
aclrtMallocHost(&h0, 64); aclrtMallocHost(&h1, 64);
aclrtMemset(d0, 64, 1, 64); aclrtMemset(h0, 64, 1, 64);
"""
C_CLOSING = """\
aclrtSynchronizeDevice();
aclrtFreeHost(h0); aclrtFreeHost(h1); aclrtResetDevice(0); aclFinalize();
}
"""


class Step(NamedTuple):
    name: str
    operands: dict
    is_checked: bool


def steps_of(seed, phrases=6):
    rng, steps = random.Random(seed), []
    for _ in range(phrases):
        (s, t), (d, e) = rng.sample(["s0", "s1"], 2), rng.sample(["d0", "d1"], 2)
        operands = {"s": s, "t": t, "d": d, "e": e, "h": rng.choice(["h0", "h1"])}
        operands |= {"n": rng.choice([SIZE // 2, SIZE]), "i": rng.choice([0, SIZE - 1])}
        steps += [Step(name, operands, rng.random() < 0.7) for name in rng.choice(PHRASES).split()]
    return steps


def in_python(steps, names=None):
    """The script and its helpers. With `names`, every step and check goes through a helper."""
    call, check, load, store, pause, drop = names or "abcdef"
    lines = []
    for name, operands, is_checked in steps:
        text = (CALLS | ACCESSES)[name][0].format(**operands)
        if name == "look":
            text = text.replace("PAUSE", f"{pause}()" if names else "pass")
        elif names and name in ACCESSES:
            helper = f"{load}(seen, " if name == "load" else f"{store}("
            text = helper + "view_{h}, {i})".format(**operands)
        elif names:
            text = f"{call}({text.replace('(', ', ', 1)}"
        if is_checked and name in CALLS:
            text = f"{check}({text})" if names else f"if {text} != 0: raise RuntimeError('failed')"
        elif names and name in CALLS:
            text = f"{drop}({text})"
        lines.append(text + "\n")
    helpers = (
        f"def _inner(function, arguments): return function(*arguments)\n"
        f"def {call}(function, *arguments): return _inner(function, arguments)\n"
        f"def {check}(code):\n    if code != 0: raise RuntimeError('failed')\n"
        f"def {load}(seen, view, i): seen.append(int(view[i]))\n"
        f"def {store}(view, i): view[i] = 3\n"
        f"def {pause}(): pass\n"
        f"def {drop}(code): pass\n"
    )
    return PYTHON_OPENING + "".join(lines) + PYTHON_CLOSING, helpers


def in_c(steps, name=None):
    """With a `name`, every step goes through two helpers. All of those share one line."""
    lines, helpers = [], []
    for number, (kind, operands, is_checked) in enumerate(steps):
        text = (CALLS | ACCESSES)[kind][1].format(**operands)
        if name:
            helpers.append(f"static int inner{number}(void) {{ return {text}; }}")
            helpers.append(f"static int {name}{number}(void) {{ return inner{number}(); }}")
            text = f"{name}{number}()"
        lines.append(f"if ({text}) exit(1);\n" if is_checked and kind in CALLS else f"{text};\n")
    return C_OPENING.replace("HELPERS", " ".join(helpers)) + "".join(lines) + C_CLOSING
