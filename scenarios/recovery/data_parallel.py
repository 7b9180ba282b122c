"""Train on two devices, and when either fails, start both again without the one that is lost.

One rank's failure leaves the other with half a step, so all ranks go back to the weights on the
host. Every rank is aborted before any is reset, since a peer may still be reading its memory. A
lost device refuses the abort, and a spare takes its place. Only devices that were opened are reset.

    npusim run data-parallel --faults device-lost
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
        self.stream = rt.create_stream(failure_mode="stop")
        self.shard = await rt.to_device(shard, name="shard")
        self.weights = await rt.to_device(weights, name="weights")
        self.own, self.peers = rt.malloc(2, "float32"), rt.malloc(2, "float32")
        return self


async def finish(rt, ranks):
    """A synchronize reports only its own device's failure, so ask every rank before giving up."""
    errors = []
    for rank in ranks:
        rt.set_context(rank.context)
        try:
            await rank.stream.synchronize(timeout=0.1)
        except npusim.AclError as error:
            errors.append(error)
    if errors:
        raise errors[0]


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
