"""Copies and additions are captured once, and the graph gives the same vector at each launch.

This is hardware run H13. A second stream joins the capture through an event, uploads one of the
operands beside the first stream, and is joined back. Nothing runs until the graph is launched.
"""

import npusim
from npusim import ops


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc_host((3, 4), "float32", name="pinned") as pinned,
        rt.malloc((4, 4), "float32", name="vectors") as vectors,
        rt.create_event("ex", name="forked") as forked,
        rt.create_event("ex", name="uploaded") as uploaded,
        rt.create_stream(name="compute") as compute,
        rt.create_stream(name="upload") as upload,
    ):
        x, y, partial, total = vectors
        pinned[0].write([1, 2, 3, 4])
        pinned[1].write([0.5, 1, 1.5, 2])
        with compute.capture() as graph:
            compute.record(forked)
            upload.wait(forked)
            upload.memcpy(y, pinned[1])
            upload.record(uploaded)
            compute.memcpy(x, pinned[0])
            compute.wait(uploaded)
            ops.add(compute, x, y, out=partial)
            ops.add(compute, partial, x, out=total)
            compute.memcpy(pinned[2], total)

        results = []
        async with graph:
            for launch in range(1, 5):
                pinned[2].write(0)
                graph.launch(compute)
                await compute.synchronize()
                results.append(pinned[2].read().tolist())
                print(f"launch {launch}: {results[-1]}")
    return {"results": results}
