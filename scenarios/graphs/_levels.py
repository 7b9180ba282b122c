"""Serves the same requests with a block at four levels of optimization, and prints the table."""

import numpy as np
from _layers import ExportedLayers

from npusim import graph

LENGTHS = (24, 40, 57, 80, 101, 128)
BUCKETS = (32, 64, 128)
MASKED = -1e4

LEVELS = {
    "baseline": graph.Policy(layout=False, fusion=False, reuse_memory=False),
    "fused": graph.Policy(),
    "+ buckets": graph.Policy(buckets=BUCKETS),
    "+ float16": graph.Policy(buckets=BUCKETS, precision="float16"),
}

# Reported for one model on hardware, at four levels of its own: mean ms, P99 ms and GB.
HARDWARE = ("12.6 / 18.4 / 2.3", "11.2 / 16.1 / 2.3", "9.1 / 13.0 / 2.5", "7.4 / 10.8 / 2.1")


async def compare_levels(
    rt, attention, block, numpy_block, weights, make_inputs, mask_axes, rounds
):
    """Each round has one request of each length. Gives each level's figures, and attention's."""
    rt.set_device(0)
    stream = rt.create_stream(name="compute")
    on_device = {name: await rt.to_device(values, name=name) for name, values in weights.items()}
    exact = {name: values.astype(float) for name, values in weights.items()}
    requests = []
    for arrays in map(make_inputs, LENGTHS):
        buffers = {name: await rt.to_device(values, "float32") for name, values in arrays.items()}
        requests.append((buffers, numpy_block(exact, **arrays)))

    def build(stream, **inputs):
        return block(ExportedLayers(rt, stream), on_device, **inputs)

    results = {}
    for level, policy in LEVELS.items():
        async with graph.CompileCache(
            rt,
            stream,
            build,
            policy,
            axes={"x": 1, "mask": mask_axes},
            fill={"mask": MASKED},
            constants=on_device,
        ) as cache:
            if policy.buckets:
                await cache.warm_up(**requests[0][0])
            results[level] = await serve(rt, stream, cache, requests, rounds)
    with stream.capture() as captured:
        out = attention(ExportedLayers(rt, stream), on_device, **requests[0][0])
    _, alone = graph.optimize(captured, outputs=out, constants=on_device)
    await rt.reset_device(0)
    show(results)
    print(f"attention alone: {alone.before.operators} operators, {alone.after.operators} fused")
    return results, alone


async def serve(rt, stream, cache, requests, rounds):
    times, error = [], 0.0
    for inputs, expected in requests * rounds:
        start = rt.now
        with rt.iteration():
            out = await cache.run(**inputs)
            await stream.synchronize()
        times.append(rt.now - start)
        error = max(error, np.abs(await rt.read_now(out) - expected).max() / np.abs(expected).max())
    free, total = rt.mem_info()
    return {
        "report": cache.reports[-1],  # of the longest length
        "mean": float(np.mean(times)),
        "median": float(np.median(times)),
        "p99": float(np.percentile(times, 99)),
        "held": total - free,
        "misses": cache.misses,
        "error": float(error),
    }


def show(results):
    print("Times are modelled. Hardware's mean ms / P99 ms / GB are for direction only.")
    row = "{:<10}{:>10}{:>10}{:>9}{:>8}{:>9}{:>9}{:>8}   {}".format
    titles = "operators", "median us", "mean us", "P99 us", "peak MB", "held MB", "error"
    print(row("level", *titles, "hardware"))
    for (level, seen), hardware in zip(results.items(), HARDWARE, strict=True):
        cost = seen["report"].after
        times = (f"{seen[key] * 1e6:.0f}" for key in ("median", "mean", "p99"))
        sizes = (f"{size / 2**20:.1f}" for size in (cost.peak_memory, seen["held"]))
        print(row(level, cost.operators, *times, *sizes, f"{seen['error']:.0e}", hardware))
