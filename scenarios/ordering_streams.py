"""Three ways to make one stream's kernel run after another's: synchronize, event and notify.

This is hardware run H8. Adding 1 to 0 and then doubling gives 2. With no ordering the quick
doubling would go first, and the result would be 1.
"""

import npusim


@npusim.kernel(duration=3.0)
def long_inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=50e-6)
def double(counter: npusim.InOut):
    counter *= 2


async def by_synchronize(rt, first, second, counter):
    """The host waits, and can do nothing else meanwhile."""
    first.launch(long_inc, counter)
    await first.synchronize()
    second.launch(double, counter)
    await second.synchronize()


async def by_event(rt, first, second, counter):
    """The second stream waits. Any number of streams could wait for the same record."""
    with rt.create_event("ex") as event:
        first.launch(long_inc, counter)
        first.record(event)
        second.wait(event)
        second.launch(double, counter)
        await second.synchronize()


async def by_notify(rt, first, second, counter):
    """The second stream waits, and clears the notify: one record lets one wait through."""
    with rt.create_notify() as notify:
        first.launch(long_inc, counter)
        first.record(notify)
        second.wait(notify)
        second.launch(double, counter)
        await second.synchronize()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    ways = {"synchronize": by_synchronize, "event": by_event, "notify": by_notify}
    results = {}
    async with rt.create_stream(name="first") as first, rt.create_stream(name="second") as second:
        for name, inc_then_double in ways.items():
            with await rt.to_device([0], "int32", name="counter") as counter:
                await inc_then_double(rt, first, second, counter)
                results[name] = (await rt.read_now(counter)).item()
            print(f"ordered by {name}: {results[name]}")
    await rt.reset_device(0)
    return results
