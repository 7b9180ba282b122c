"""Whether a failing code is dropped depends on what happens to it, and not on names or syntax."""

import sys
import textwrap

import pytest

import npusim

PROGRAM = """
import asyncio, json, logging, struct, threading
import acl, numpy as np
acl.init(), acl.rt.set_device(0)
device, lock, log = acl.rt.malloc(8, 0)[0], threading.Lock(), []
acl.rt.memset(device, 8, 1, 8)
def clear():
    return acl.rt.memset_async(device, 8, 0, 8, 0)
{handling}
acl.rt.synchronize_device()
acl.rt.memcpy(acl.util.bytes_to_ptr(result := bytes(8)), 8, device, 8, 2)
"""
REFUSAL = npusim.Fault("call_error", call="aclrtMemsetAsync", code=507000)
MANY_VARIABLES = "".join(f"v{n} = 0\n" for n in range(300))

USED = {
    "json": "ret = clear()\njson.dumps({'ret': ret})",
    "json, then overwritten": "reply = {'ret': clear()}\njson.dumps(reply)\nreply = None",
    "struct": "ret = clear()\nstruct.pack('i', ret)\nret = 0",
    "struct, directly": "struct.pack('i', clear())",
    "numpy": "codes = np.zeros(1, int)\ncodes[0] = clear()",
    "percent": "ret = clear()\n'%d' % ret",
    "a logger that is off": "logging.debug('%d', clear())",
    "a helper called check": "def check(code): json.dumps(code)\ncheck(clear())",
    "a helper called note": "def note(code): json.dumps(code)\nnote(clear())",
    "a helper's closure": "def note(code): return lambda: json.dumps(code)\nnote(clear())()",
    "a helper that gives it back": "def same(code): return code\njson.dumps(same(clear()))",
    "kept, and given to a helper": "def skip(code): pass\nlog.append(clear())\nskip(log[0])\n"
    "json.dumps(log)",
    "an exception's argument": "class E(Exception):\n    def __init__(self, code): pass\n"
    "json.dumps(E(clear()).args)",
    "a closure or a global": "def note(): json.dumps(ret)\nret = clear()\nnote()",
    "logged and returned": "def f():\n    ret = clear()\n    json.dumps(ret)\n    return ret\nf()",
    "in the next round": "ret = 0\nfor n in range(2):\n    json.dumps(ret)\n    ret = n or clear()",
    "after a yield": "def f():\n    ret = clear()\n    yield\n    json.dumps(ret)\nlist(f())",
    "a task's result": "async def f(): return clear()\njson.dumps(asyncio.run(f()))",
    "among many variables": MANY_VARIABLES + "ret = clear()\njson.dumps(ret)",
}
DROPPED = {
    "at once": "clear()",
    "in a variable": "ret = clear()",
    "overwritten": "ret = clear()\nret = acl.rt.set_device(0)\njson.dumps(ret)",
    "copied": "ret = clear()\nsame = ret\ndel ret",
    "used on another path": "ret = clear()\nif log: json.dumps(ret)",
    "through helpers": "def f():\n    ret = clear()\n    return ret\n(lambda: f())()",
    "given to a helper": "def check(what, code, why): kept = code\ncheck('a', clear(), str(1))",
    "from helper to helper": "def a(code): b(ret=code)\ndef b(ret): return ret\nr = clear()\na(r)",
    "through a with": "def f():\n    with lock:\n        return clear()\nf()",
    "on a thread": "def f():\n    acl.rt.set_device(0)\n    clear()\n"
    "(thread := threading.Thread(target=f)).start(), thread.join()",
    "in a coroutine": "async def f():\n    _ = clear()\n    await asyncio.sleep(1)\n"
    "asyncio.run(f())",
    "among many variables": MANY_VARIABLES + "ret = clear()",
}


def is_blamed(tmp_path, handling, in_a_function):
    if in_a_function:
        handling = f"def main():\n{textwrap.indent(handling, '    ')}\nmain()"
    (script := tmp_path / "app.py").write_text(PROGRAM.format(handling=handling))
    tracer = sys.gettrace()
    outcome = npusim.run(script, faults=REFUSAL, logger=False)
    assert outcome.error is None and sys.gettrace() is tracer
    kinds = [finding.kind for finding in outcome.findings]
    assert "tainted_read" in kinds
    return "unchecked_error" in kinds


@pytest.mark.parametrize("in_a_function", [False, True])
@pytest.mark.parametrize("case", USED)
def test_a_code_that_goes_to_compiled_code_is_not_dropped(tmp_path, case, in_a_function):
    assert not is_blamed(tmp_path, USED[case], in_a_function)


@pytest.mark.parametrize("in_a_function", [False, True])
@pytest.mark.parametrize("case", DROPPED)
def test_a_code_that_goes_nowhere_is_dropped(tmp_path, case, in_a_function):
    assert is_blamed(tmp_path, DROPPED[case], in_a_function)


def test_a_debugger_still_sees_every_line(tmp_path):
    lines = []

    def debugger(frame, event, arg):
        if event == "line" and frame.f_code.co_name == "main":
            lines.append(frame.f_lineno - frame.f_code.co_firstlineno)
        return debugger if frame.f_code.co_filename.endswith("app.py") else None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        assert is_blamed(tmp_path, "ret = clear()\nlog.clear()\nret = 0\nlog.clear()", True)
    finally:
        sys.settrace(before)
    assert lines == [1, 2, 3, 4]
