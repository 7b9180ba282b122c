"""Every thread takes the tiers' locks in one order, whichever way its block moves."""

import npusim


async def move(rt, context, tiers, locks, source, target, slot):
    rt.set_context(context)
    await rt.sleep(slot * 60e-6)
    first, second = sorted([source, target])
    async with locks[first], locks[second]:
        await rt.memcpy(tiers[target][slot], tiers[source][slot])


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    with (
        await rt.to_device([[1, 2], [0, 0]], "int32", name="hot") as hot,
        await rt.to_device([[0, 0], [3, 4]], "int32", name="cold") as cold,
    ):
        shared = rt, rt.context, {"hot": hot, "cold": cold}, {"hot": rt.lock(), "cold": rt.lock()}
        demote = rt.spawn(move, *shared, "hot", "cold", 0, name="demote")
        promote = rt.spawn(move, *shared, "cold", "hot", 1, name="promote")
        await demote.join()
        await promote.join()
        return (await rt.read_now(hot)).tolist()
