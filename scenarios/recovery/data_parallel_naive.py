"""The sweep says `silent`: this waits for every rank's work, but asks only the last how it went.

An event says that a stream has passed a point, and not that its tasks succeeded. In the default
mode the other rank's failure is never returned, and its spoiled gradient goes into the weights.

    npusim run data-parallel-naive --faults trap
"""

import numpy as np

import npusim

DEVICES = 3
SHARDS = np.array([[1, 2], [3, 6]], dtype="float32")
STEPS = 3
ATTEMPTS = 3


@npusim.kernel(duration=200e-6, core="cube")
def gradient(weights: npusim.In, shard: npusim.In, own: npusim.Out):
    own[:] = weights - shard


@npusim.kernel
def update(weights: npusim.InOut, own: npusim.In, peers: npusim.In):
    weights -= (own + peers) / 4


class Rank:
    async def start(self, rt, shard, weights):
        self.context = rt.context
        self.stream = rt.create_stream()
        self.done = rt.create_event("ex")
        self.shard = await rt.to_device(shard, name="shard")
        self.weights = await rt.to_device(weights, name="weights")
        self.own, self.peers = rt.malloc(2, "float32"), rt.malloc(2, "float32")
        return self


async def finish(rt, ranks):
    for rank in ranks:
        rt.set_context(rank.context)
        rank.stream.record(rank.done)
        await rank.done.synchronize(timeout=0.1)
    await ranks[-1].stream.synchronize()


async def train(rt, devices, opened, history):
    """Append the weights after each step that is still missing."""
    ranks = []
    for device, peer, shard in zip(devices, reversed(devices), SHARDS, strict=True):
        rt.set_device(device)
        opened.append(device)
        rt.enable_peer_access(peer)
        ranks.append(await Rank().start(rt, shard, history[-1]))
    while len(history) <= STEPS:
        for rank in ranks:
            rt.set_context(rank.context)
            rank.stream.launch(gradient, rank.weights, rank.shard, rank.own)
        await finish(rt, ranks)
        for rank, peer in zip(ranks, reversed(ranks), strict=True):
            rt.set_context(rank.context)
            rank.stream.memcpy(rank.peers, peer.own)
            rank.stream.launch(update, rank.weights, rank.own, rank.peers)
        await finish(rt, ranks)
        history.append(await rt.read_now(ranks[-1].weights))


async def stop(rt, opened, usable):
    for device in opened:
        try:
            await rt.abort_device(device)
        except npusim.AclError as error:
            print(f"giving up device {device}: {error.code}")
            usable.remove(device)


async def main(rt: npusim.Runtime):
    usable, history, failures = list(range(rt.device_count)), [np.zeros(2, "float32")], []
    while len(failures) < ATTEMPTS and len(usable) >= len(SHARDS):
        opened = []
        try:
            await train(rt, usable[: len(SHARDS)], opened, history)
            print(f"weights {history[-1]}, on devices {opened}")
            return history[-1].tolist()
        except npusim.AclError as error:
            print(f"step {len(history)} failed: {error.code}")
            failures.append(error)
            await stop(rt, opened, usable)
        finally:
            for device in opened:
                await rt.reset_device(device, force=True)
    raise ExceptionGroup("training could not go on", failures)
