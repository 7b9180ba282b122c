"""Fills each part of a profile: iterations, overlap, a needless wait, and operators to fuse."""

from npusim import ops


async def main(rt):
    rt.set_device(0)
    stream = rt.create_stream()
    x = await rt.to_device([[1.0] * 8] * 8, "float32")
    bias = await rt.to_device([1.0] * 8, "float32")
    hidden, out = rt.malloc((8, 8), "float32"), rt.malloc((8, 8), "float32")
    for _ in range(3):
        with rt.iteration():
            ops.matmul(stream, x, x, out=hidden)
            ops.add(stream, hidden, bias, out=hidden)
            ops.relu(stream, hidden, out=out)
            await stream.synchronize()
            await stream.synchronize()
    await rt.reset_device(0, force=True)
