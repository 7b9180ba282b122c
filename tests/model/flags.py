"""Programs whose threads use plain flags, and a brute-force model that says which of them race.

The model knows nothing of happens-before. It visits every state, and two accesses race if some
state has both under way: queued on different streams, or next in a thread.
"""

import itertools
from collections.abc import Iterator

Op = tuple[str, int]  # A name, and a buffer or a flag
Threads = tuple[tuple[Op, ...], ...]
Site = tuple[int, int]  # A thread, and a place in it

BY_THE_HOST = ("load", "store")
BY_A_TASK = ("queue_load", "queue_store")
BUFFERS = 2


def generate(pick) -> Threads:
    """Correct uses of a lock and of flags, often with one slip. None can deadlock."""
    threads = [[] for _ in range(pick((2, 2, 3)))]
    has_lock = pick((True, False))
    for number, ops in enumerate(threads):
        if number and not has_lock:
            ops.append(("wait", number - 1))
        for _ in range(pick((1, 1, 2))):
            name = pick((*BY_THE_HOST, *BY_A_TASK, "store"))
            work = [(name, pick((0, 0, 0, 1))), *[("sync", 0)] * (name in BY_A_TASK)]
            ops += [("sleep", pick((1, 40, 30_000)))] * pick((0, 0, 1))
            ops += [("lock", 0), *work, ("unlock", 0)] if has_lock else work
        ops += [("set", number)] * (not has_lock)
    ops = pick(threads)
    slips = [n for n in range(len(ops) - 1) if (ops[n][0], ops[n + 1][0]) != ("unlock", "lock")]
    if pick((True, True, False)):
        n = pick(slips)
        ops[n : n + 2] = ops[n + 1], ops[n]
    return tuple((*ops, ("sync", 0)) for ops in threads)


def races(threads: Threads) -> set[frozenset[Site]]:
    found = set()
    first = (0,) * len(threads), ((),) * len(threads), frozenset()
    seen, stack = {first}, [first]
    while stack:
        state = stack.pop()
        for one, other in itertools.combinations(_under_way(threads, state), 2):
            (name, buffer), (other_name, other_buffer) = (threads[t][n] for t, n in (one, other))
            is_one_stream = one[0] == other[0] and {name, other_name} <= set(BY_A_TASK)
            if buffer == other_buffer and "store" in name + other_name and not is_one_stream:
                found.add(frozenset((one, other)))
        following = set(_successors(threads, state)) - seen
        seen |= following
        stack += following
    return found


def _under_way(threads: Threads, state) -> Iterator[Site]:
    for t, (place, queue) in enumerate(zip(*state[:2], strict=True)):
        yield from ((t, n) for n in queue)
        if place < len(threads[t]) and threads[t][place][0] in BY_THE_HOST:
            yield t, place


def _successors(threads: Threads, state):
    places, queues, flags = state

    def put(items, t, value):
        return (*items[:t], value, *items[t + 1 :])

    for t, (place, queue) in enumerate(zip(places, queues, strict=True)):
        if queue:
            yield places, put(queues, t, queue[1:]), flags
        if place == len(threads[t]):
            continue
        name, what = threads[t][place]
        blocked = {"sync": queue, "lock": "locked" in flags, "wait": what not in flags}
        changed = {"lock": flags | {"locked"}, "unlock": flags - {"locked"}, "set": flags | {what}}
        if not blocked.get(name):
            queued = put(queues, t, (*queue, place)) if name in BY_A_TASK else queues
            yield put(places, t, place + 1), queued, changed.get(name, flags)


# Each operation is one line of a program. A scenario awaits before each, as a real thread may
# lose the processor anywhere.
_SCENARIO = {
    "load": "pinned[{0}].read()",
    "store": "pinned[{0}].write(1)",
    "queue_load": "stream.memcpy(own, pinned[{0}])",
    "queue_store": "stream.memcpy(pinned[{0}], own)",
    "sync": "await stream.synchronize()",
    "sleep": "await rt.sleep({0}e-6)",
    "wait": "await until(rt, lambda: {0} in flags)",
    "set": "flags.add({0})",
    "lock": "await until(rt, lambda: 'locked' not in flags); flags.add('locked')",
    "unlock": "flags.discard('locked')",
}
_SCENARIO_HEAD = f"""
async def until(rt, condition):
    while not condition():
        await rt.sleep(200e-6)
async def main(rt):
    rt.set_device(0)
    flags, context = set(), rt.context
    pinned = [rt.malloc_host(8) for _ in range({BUFFERS})]
    for each in pinned:
        each.write(0)
    owns = [await rt.to_device([0] * 8, pinned[0].dtype) for _ in WORK]
    threads = [rt.spawn(work, rt, context, pinned, own, flags) for work, own in zip(WORK, owns)]
    for thread in threads:
        await thread.join()
    for each in pinned:
        rt.free(each)
    await rt.reset_device(0)
"""
_SCRIPT = {
    "load": "acl.rt.memcpy(own, 8, shared[{0}], 8, 3)",
    "store": "acl.rt.memset(shared[{0}], 8, 1, 8)",
    "queue_load": "acl.rt.memcpy_async(own, 8, shared[{0}], 8, 3, stream)",
    "queue_store": "acl.rt.memset_async(shared[{0}], 8, 1, 8, stream)",
    "sync": "acl.rt.synchronize_stream(stream)",
    "sleep": "time.sleep({0}e-6)",
    "wait": "until(lambda: {0} in flags)",
    "set": "flags.add({0})",
    "lock": "me = object(); until(lambda: owner.setdefault(0, me) is me)",
    "unlock": "owner.clear()",
}
_SCRIPT_TAIL = f"""
import threading, time, acl
def until(condition):
    while not condition():
        time.sleep(200e-6)
def zeros():
    pointer, _ = acl.rt.malloc(8, 0)
    acl.rt.memset(pointer, 8, 0, 8)
    return pointer
acl.init()
acl.rt.set_device(0)
context, flags, owner = acl.rt.get_context()[0], set(), {{}}
shared = [zeros() for _ in range({BUFFERS})]
threads = [threading.Thread(target=work) for work in WORK]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
acl.rt.reset_device(0)
acl.finalize()
"""


def source(threads: Threads, is_scenario: bool) -> tuple[str, dict[int, Site]]:
    """The program's text, and the operation at each of its lines."""
    lines, sites = [], {}
    for t, ops in enumerate(threads):
        if is_scenario:
            lines.append(f"async def work{t}(rt, context, pinned, own, flags):")
            lines.append("    rt.set_context(context); stream = rt.create_stream()")
        else:
            lines.append(f"def work{t}():")
            lines.append("    acl.rt.set_context(context)")
            lines.append("    stream, own = acl.rt.create_stream()[0], zeros()")
        for place, (name, what) in enumerate(ops):
            text = "await rt.checkpoint(); " + _SCENARIO[name] if is_scenario else _SCRIPT[name]
            lines.append(f"    {text.format(what)}")
            sites[len(lines)] = t, place
    lines.append(f"WORK = [{', '.join(f'work{t}' for t in range(len(threads)))}]")
    return "\n".join(lines) + (_SCENARIO_HEAD if is_scenario else _SCRIPT_TAIL), sites
