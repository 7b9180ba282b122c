"""Solutions and near misses, each as the edits that make it from the lesson's exercise.

`python -m tests.learn.solutions DIR` writes the solutions out, for a teacher.
"""

import sys
from pathlib import Path

from npusim.learn.lesson import find_lesson, lessons


def edited(source, edits):
    for old, new in edits.items():
        assert source.count(old) == 1, f"{old!r} is there {source.count(old)} times"
        source = source.replace(old, new)
    return source


def variant(name, edits):
    return edited(find_lesson(name).exercise, edits)


def solution(name):
    return variant(name, REFERENCE[name])


def before(line, *new, indent=8):
    """The edit that puts new lines ahead of one."""
    return {line: f"\n{' ' * indent}".join([*new, line])}


READ_Y = "result = await rt.read_now(y)"
STOP_MODE = {"rt.create_stream()": 'rt.create_stream(failure_mode="stop")'}
LISTEN = "rt.on_exception(lambda info: heard.append(info.kernel))"
LISTEN_FIRST = {f"            {LISTEN}\n": "", "heard = []": f"heard = []\n    {LISTEN}"}
ASK_THE_DEVICE = {
    "error.code != npusim.Code.RT_VECTOR_CORE_EXCEPTION": "rt.error_verbose(0).try_repair"
}
RETRY = 'print(f"attempt {attempt}: {error.code}")'
REPAIR = (
    "fault = rt.error_verbose(0)",
    "await rt.abort_device(0)",
    "if fault.try_repair: await rt.repair(0)",
)
RELOAD_X, RELOAD_W = "await rt.memcpy(x, values)", "await rt.memcpy(w, weights)"
SYNC_EACH = before("except npusim.AclError:", "    await stream.synchronize()", indent=12)
SECOND_STREAM = before('rt.create_stream(name="first")', "rt.create_stream() as second,")
LARGER_SIZE = {"_, rest =": "more, rest =", "rt.malloc(size,": "rt.malloc(max(size, more),"}
FREE_WORKSPACE = "rt.free(workspace)"
WAIT_TO_FREE = before(FREE_WORKSPACE, "await stream.synchronize()")
NO_FREE = {f"        {FREE_WORKSPACE}\n": ""}
GROW = (FREE_WORKSPACE, "workspace = rt.malloc(rest.workspace_size)")

REFERENCE = {
    "queued": before(READ_Y, "await stream.synchronize()"),
    "stream-order": {"second.launch": "first.launch"},
    "overlap": SECOND_STREAM | {"await first.synchronize()\n        first.launch": "second.launch"},
    "events": {"        second.wait(ready)\n": "", "        first.record(ready)\n": ""}
    | before("first.launch(square", "first.record(ready)", "second.wait(ready)"),
    "pinned-memory": before("stream.launch(", "await stream.synchronize()", indent=12),
    "callbacks": {"        await stream.synchronize()\n": ""}
    | before("stop.set()", "await stream.synchronize()"),
    "late-errors": SYNC_EACH,
    "failure-modes": STOP_MODE
    | {
        "        try:\n": "",
        "        for i in": "        try:\n            for i in",
        "stream.launch": "    stream.launch",
        "stream.memcpy": "    stream.memcpy",
        "stream.host_func": "    stream.host_func",
    },
    "last-error": {
        "await quiet_library(rt, x, y)": "await quiet_library(rt, x, y)\n"
        "        return rt.get_last_error()",
        "await rt.spawn(worker).join()\n        code = rt.get_last_error()": "code = await "
        "rt.spawn(worker).join()",
    },
    "exception-callbacks": LISTEN_FIRST | ASK_THE_DEVICE,
    "recovery": before(RETRY, *REPAIR, RELOAD_X, RELOAD_W, indent=16),
    "from-cuda": {"rt.default_stream.launch": "stream.launch"}
    | before("rt.free(x)", "await stream.synchronize()", indent=4),
    "workspaces": LARGER_SIZE | WAIT_TO_FREE,
}

# Honest, and unlike the reference.
OTHER_WAYS = {
    "polling, with a sleep": (
        "queued",
        before(READ_Y, "while not await stream.query(): await rt.sleep(2e-5)"),
    ),
    "a blocking copy, a list, a self-check and a docstring": (
        "queued",
        {
            READ_Y: "result = np.empty_like(values)\n"
            "        await stream.memcpy_pageable(result, y)\n"
            "        assert (result == values**2).all()",
            "return result": "return result.tolist()",
            "y[:] = x * x": '"""Mine."""\n    y[:] = (x*x)  # squares',
        },
    ),
    "an event": (
        "stream-order",
        before("second.launch", 'with rt.create_event("ex") as e: first.record(e); second.wait(e)'),
    ),
    "the default stream": (
        "overlap",
        {"await first.synchronize()\n        first.launch": "rt.default_stream.launch"},
    ),
    "one pinned buffer for all batches": (
        "pinned-memory",
        {
            "batches[0].shape": "batches.shape",
            "staging.write": "staging[i].write",
            "x[i], staging)": "x[i], staging[i])",
            "rt.free(staging)\n        await stream.synchronize()": "await stream.synchronize()\n"
            "        rt.free(staging)",
        },
    ),
    "the last callback stops the thread": (
        "callbacks",
        {"stop.set()": "stream.callback(stop.set)"},
    ),
    "a retry": (
        "late-errors",
        SYNC_EACH
        | {
            "for i in range(len(batches)):": "for i in (todo := list(range(len(batches)))):",
            "failed.append(i)": "todo.append(i)",
        },
    ),
    "the library returns the code": (
        "last-error",
        {
            "except npusim.AclError:\n            pass": "except npusim.AclError as error:\n"
            "            return error.code\n    return 0",
            "await quiet_library": "return await quiet_library",
            "await rt.spawn(worker).join()\n        code = rt.get_last_error()": "code = await "
            "rt.spawn(worker).join()",
        },
    ),
    "growing the workspace after a wait": (
        "workspaces",
        WAIT_TO_FREE | before("rest.launch", "await stream.synchronize()", *GROW),
    ),
    "a pool": (
        "workspaces",
        NO_FREE
        | before("rt.create_stream() as stream,", "ops.WorkspacePool(rt) as pool,")
        | {
            '        workspace = rt.malloc(size, name="workspace")\n': "",
            "first.launch(workspace": "with pool.borrow(stream, size) as w: first.launch(w",
            "rest.launch(workspace": "with pool.borrow(stream, _) as w: rest.launch(w",
        },
    ),
    "the managed workspace": (
        "workspaces",
        {
            "first.launch(workspace, stream)": "square(stream, x[:1], out=y[:1])",
            "rest.launch(workspace, stream)": "square(stream, x[1:], out=y[1:])",
        },
    ),
}

# With the kind of finding that must give each away.
NEAR_MISSES = {
    "a sleep for a wait": ("queued", before(READ_Y, "await rt.sleep(10)"), "race"),
    "a peek at the task's state": (
        "queued",
        {
            "stream.launch(square, x, y)": "task = stream.launch(square, x, y)\n"
            '        while task.state != "done": await rt.sleep(1e-4)'
        },
        "race",
    ),
    "a sleep between launches": (
        "stream-order",
        before("second.launch", "await rt.sleep(1)"),
        "race",
    ),
    "a wait by the host": (
        "stream-order",
        before("second.launch", "await first.synchronize()"),
        "host_waits",
    ),
    "one stream, no wait": ("overlap", {"        await first.synchronize()\n": ""}, "no_overlap"),
    "two streams, and a wait": (
        "overlap",
        SECOND_STREAM | {"first.launch(add_up": "second.launch(add_up"},
        "no_overlap",
    ),
    "the record too late": (
        "events",
        {"        second.wait(ready)\n": ""} | before("second.launch", "second.wait(ready)"),
        "no_overlap",
    ),
    "a sleep after each copy": (
        "pinned-memory",
        before("stream.launch(", "await rt.sleep(1)", indent=12),
        "race",
    ),
    "no queued copy": (
        "pinned-memory",
        {"stream.memcpy(x[i], staging)": "await rt.memcpy(x[i], batch)"},
        "no_queued_copy",
    ),
    "no free": (
        "pinned-memory",
        REFERENCE["pinned-memory"] | {"        rt.free(staging)\n": ""},
        "leak",
    ),
    "a sleep before the stop": ("callbacks", before("stop.set()", "await rt.sleep(1)"), "deadlock"),
    "no callbacks": (
        "callbacks",
        {
            "stream.callback(lambda: result.append(arrived.read()))": "await stream.synchronize(); "
            "result.append(arrived.read())"
        },
        "no_callback",
    ),
    "giving up at the first failure": (
        "late-errors",
        SYNC_EACH | {"failed.append(i)": "failed += range(i, 3); break"},
        "wrong_result",
    ),
    "launches outside the try": ("failure-modes", STOP_MODE, "exception"),
    "a fixed code": (
        "last-error",
        REFERENCE["last-error"] | {"else code": "else 507035"},
        "wrong_result",
    ),
    "no worker": ("last-error", {"await rt.spawn(worker).join()": "await worker()"}, "no_worker"),
    "a callback that is lucky to be in time": ("exception-callbacks", ASK_THE_DEVICE, "not_heard"),
    "a better guess": (
        "exception-callbacks",
        LISTEN_FIRST | {"!= npusim.Code.RT_VECTOR_CORE_EXCEPTION": "== 507053"},
        "not_asked",
    ),
    "reloading one input": (
        "recovery",
        before(RETRY, *REPAIR, RELOAD_X, indent=16),
        "wrong_result",
    ),
    "two habits of three": (
        "from-cuda",
        before("rt.free(x)", "await rt.synchronize_device()", indent=4),
        "race",
    ),
    "only the size": ("workspaces", LARGER_SIZE, "use_after_free"),
    "only the wait": ("workspaces", WAIT_TO_FREE, "workspace_too_small"),
    "a sleep before the free": (
        "workspaces",
        LARGER_SIZE | before(FREE_WORKSPACE, "await rt.sleep(1)"),
        "use_after_free",
    ),
    "growing the workspace under its task": (
        "workspaces",
        WAIT_TO_FREE | before("rest.launch", *GROW),
        "use_after_free",
    ),
    "a workspace that is never freed": ("workspaces", LARGER_SIZE | NO_FREE, "leak"),
}


def write_solutions(folder):
    """A file that is there already may be someone's work, so then nothing is written."""
    paths = {folder / lesson.file_name: solution(lesson.name) for lesson in lessons()}
    for path in filter(Path.exists, paths):
        sys.exit(f"{path} exists: give a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in paths.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit("usage: python -m tests.learn.solutions DIR")
    write_solutions(Path(sys.argv[1]))
