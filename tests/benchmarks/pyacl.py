"""What pyACL costs: a call against the async API's, and a schedule against a fresh start."""

import subprocess
import sys
import tempfile
from pathlib import Path

import npusim
from tests.benchmarks.measure import Figure, best_times, cached_bytecode, with_children

ROUNDS_OF_CALLS = 4_000
CALLS_A_ROUND = 4
SCHEDULES = 60
CLASSIFIER = "pyacl-classifier-fixed"

SCRIPT = """\
import sys
import acl

acl.init()
acl.rt.set_device(0)
stream, _ = acl.rt.create_stream()
for _ in range(int(sys.argv[1])):
    pointer, _ = acl.rt.malloc(256, 0)
    acl.rt.memset_async(pointer, 256, 0, 256, stream)
    acl.rt.synchronize_stream(stream)
    acl.rt.free(pointer)
acl.rt.destroy_stream(stream)
"""
BARE_SCRIPT = f"""\
import sys
import acl

acl.init()
acl.rt.set_device(0)
context, _ = acl.rt.get_context()
for _ in range(int(sys.argv[1]) * {CALLS_A_ROUND}):
    acl.rt.set_context(context)
"""


async def same_calls(rt, rounds):
    rt.set_device(0)
    stream = rt.create_stream()
    for _ in range(rounds):
        buffer = rt.malloc(256)
        stream.memset(buffer, 0)
        await stream.synchronize()
        rt.free(buffer)
    await stream.destroy()


async def same_bare_calls(rt, rounds):
    rt.set_device(0)
    context = rt.context
    for _ in range(rounds * CALLS_A_ROUND):
        rt.set_context(context)


def call_figure(what, source, scenario):
    def running(program, rounds):
        def work():
            assert not npusim.run(program, rounds, logger=False).findings

        return work

    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "calls.py")).write_text(source)
        works = [running(each, n) for each in (script, scenario) for n in (ROUNDS_OF_CALLS, 0)]
        ours, our_start, theirs, their_start = best_times(*works)
    calls = ROUNDS_OF_CALLS * CALLS_A_ROUND
    ours, theirs = (ours - our_start) / calls, (theirs - their_start) / calls
    detail = f"{ours * 1e6:.1f} us against {theirs * 1e6:.1f} us"
    return Figure(f"{what}: against the async API's", ours / theirs, detail, at_most=3)


def schedule_figure():
    """With compiled bytecode, as an installed npusim has: to compile would flatter the forks."""
    with tempfile.TemporaryDirectory() as cache:
        env = cached_bytecode(cache) | {"PYTHONHASHSEED": "0"}

        def command(*words):
            line = [sys.executable, "-m", "npusim", *words, "-q", CLASSIFIER]
            return lambda: subprocess.run(line, env=env, capture_output=True, check=True)

        command("explore", "--schedules", "2")()
        fresh, few, many = best_times(
            command("run"),
            command("explore", "--schedules", "10"),
            command("explore", "--schedules", str(10 + SCHEDULES)),
            rounds=3,
            clock=with_children,
        )
    each = (many - few) / SCHEDULES
    detail = f"{each * 1e3:.0f} ms against {fresh * 1e3:.0f} ms"
    what = "a schedule of the pyACL classifier: against starting it afresh"
    return Figure(what, each / fresh, detail, at_most=0.1)


def figures():
    yield call_figure("a pyACL call that switches no thread", SCRIPT, same_calls)
    yield call_figure("the cheapest pyACL call, `set_context`", BARE_SCRIPT, same_bare_calls)
    yield schedule_figure()
