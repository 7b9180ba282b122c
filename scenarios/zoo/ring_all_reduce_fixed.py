"""In a ring all-reduce on four devices, a rank sends only once its neighbour's inbox is free.

Each rank passes on what it last received. One event says that an inbox is full, and another that
it may be overwritten.
"""

import npusim

DEVICES = 4


@npusim.kernel(duration=20e-6)
def absorb(inbox: npusim.In, outbox: npusim.Out, total: npusim.InOut):
    outbox[:] = inbox
    total += inbox


class Rank:
    def __init__(self, rt, device, memory):
        rt.enable_peer_access((device + 1) % DEVICES)
        self.context, self.memory = rt.context, memory
        self.inbox, self.outbox, self.total = memory[0], memory[1], memory[2]
        self.stream = rt.create_stream(name=f"rank {device}")
        self.sent, self.absorbed = rt.create_event("ex"), rt.create_event("ex")


async def main(rt: npusim.Runtime):
    ranks, totals = [], []
    for device in range(DEVICES):
        rt.set_device(device)
        memory = await rt.to_device([[10**device]] * 3, "int32", name=f"memory {device}")
        ranks.append(Rank(rt, device, memory))
    ring = list(zip(ranks, ranks[1:] + ranks[:1], strict=True))
    for _ in range(DEVICES - 1):
        for sender, receiver in ring:
            rt.set_context(sender.context)
            sender.stream.wait(receiver.absorbed)
            sender.stream.memcpy(receiver.inbox, sender.outbox)
            sender.stream.record(sender.sent)
        for sender, receiver in ring:
            rt.set_context(receiver.context)
            receiver.stream.wait(sender.sent)
            receiver.stream.launch(absorb, receiver.inbox, receiver.outbox, receiver.total)
            receiver.stream.record(receiver.absorbed)
    for rank in ranks:
        await rank.stream.synchronize()
    for rank in ranks:
        rt.set_context(rank.context)
        totals.append((await rt.read_now(rank.total)).item())
        rank.sent.destroy()
        rank.absorbed.destroy()
        await rank.stream.destroy()
        rt.free(rank.memory)
    return totals
