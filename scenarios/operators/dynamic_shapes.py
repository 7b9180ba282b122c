"""Ever-changing shapes thrash the algorithm cache, and buckets cure it.

Requests come in 24 lengths and the cache holds 16, so each choice is evicted before it is needed
again, and every call tunes (A3). Rounded up to powers of two, the lengths are only three.
"""

import numpy as np

import npusim
from npusim import ops

LENGTHS = list(range(20, 116, 4)) * 2


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    handles = {
        "exact": ops.Handle(rt, "autotune", cache_size=16),
        "buckets": ops.Handle(rt, "autotune", cache_size=16, buckets="pow2"),
    }
    seen = {}
    async with (
        await rt.to_device(np.ones((128, 256)), "float32", name="tokens") as tokens,
        await rt.to_device(np.ones((256, 16)), "float32", name="weight") as weight,
        rt.malloc((128, 16), "float32", name="out") as out,
        rt.create_stream(name="compute") as stream,
    ):
        for name, handle in handles.items():
            for length in LENGTHS:
                ops.matmul(stream, tokens[:length], weight, out=out[:length], handle=handle)
            await stream.synchronize()
            print(
                f"{name}: {handle.hits} hits, {handle.misses} misses, {handle.evictions} evictions,"
                f" {handle.tuning_time * 1e6:.0f} us of tuning (modelled)"
            )
            seen[name] = {"misses": handle.misses, "tuning": handle.tuning_time}
    return seen
