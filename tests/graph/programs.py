"""Runs a few operators as captured and as optimized, from the same memory."""

import attrs
import numpy as np

import npusim
from npusim import graph


@npusim.kernel(duration=1e-6)
def double(x: npusim.In, y: npusim.Out) -> None:
    y[:] = 2 * x


class Bench:
    """`b.relu(x)` queues an operator whose result is like its first argument, or has `shape=`."""

    def __init__(self, rt, stream):
        self.rt, self.stream, self.filled = rt, stream, []
        self._random = np.random.default_rng(1)

    def input(self, *shape, dtype="float32", values=None, scale=1.0):
        if values is None:
            values = scale * self._random.standard_normal(shape)
        array = np.broadcast_to(values, shape).astype(dtype)
        self.filled.append((self.rt.malloc(shape, dtype), array))
        return self.filled[-1][0]

    def new(self, shape, dtype="float32"):
        return self.rt.malloc(shape, dtype)

    def __getattr__(self, name):
        operator = getattr(npusim.ops, name)

        def queue(x, *arguments, shape=None, dtype=None, out=None, on=None, **keywords):
            if out is None:
                out = self.new(shape or _shape(name, x, *arguments), dtype or x.dtype)
            if name == "rms_norm":
                keywords |= {"y_out": out, "rstd_out": self.new((*x.shape[:-1], 1))}
            else:
                keywords["out"] = out
            operator(on or self.stream, x, *arguments, **keywords)
            return out

        return queue


def _shape(name, x, *arguments):
    match name:
        case "matmul" | "mm":
            return (*x.shape[:-1], arguments[0].shape[-1])
        case "permute":
            return [x.shape[axis] for axis in arguments[0]]
        case "reshape":
            return arguments[0]
        case "swi_glu":
            return (*x.shape[:-1], x.shape[-1] // 2)
        case "add" | "mul" | "sub" | "div":
            return np.broadcast_shapes(x.shape, arguments[0].shape)
    return x.shape


@attrs.frozen
class Result:
    report: graph.Report
    before: list
    after: list
    kernels: list
    """What a replay of the optimized graph ran."""
    times: tuple

    @property
    def applied(self):
        return [note.rule for note in self.report.applied]

    @property
    def near_misses(self):
        return [(note.rule, note.operator) for note in self.report.near_misses]

    def assert_same(self, tolerance=1e-5):
        for old, new in zip(self.before, self.after, strict=True):
            old, new = old.astype(float), new.astype(float)
            assert np.isfinite(old).all()
            np.testing.assert_allclose(new, old, rtol=0, atol=tolerance * np.abs(old).max())
        return self


def both(program, policy=None, *, replays=1, constants=lambda bench: (), named=True, **options):
    """`program(bench)` is captured, and returns its outputs. The run must have no finding."""

    async def main(rt):
        rt.set_device(0)
        stream = rt.create_stream()
        bench = Bench(rt, stream)
        with stream.capture() as captured:
            outputs = program(bench)
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]

        async def refill():
            for buffer, values in bench.filled:
                await rt.memcpy(buffer, values)

        async def replay(which):
            await refill()
            start = rt.now
            for _ in range(replays):
                which.launch(stream)
            await stream.synchronize()
            return rt.now - start, [await rt.read_now(each) for each in outputs]

        await refill()
        optimized, report = graph.optimize(
            captured, policy, outputs=outputs if named else None, constants=constants(bench)
        )
        # The optimized one goes first, so that it can't pass on what the other has left behind.
        (new_time, after), (old_time, before) = await replay(optimized), await replay(captured)
        await rt.reset_device(0)
        return report, before, after, len(optimized), (old_time, new_time)

    outcome = npusim.run(main, logger=False, **options)
    outcome.check()
    assert outcome.findings == []
    report, before, after, count, times = outcome.value
    work = [
        r.name for r in outcome.log if getattr(r, "kind", None) in ("kernel", "memcpy", "memset")
    ]
    return Result(report, before, after, work[:count], times)


def attention(b, softmax=None, length=12, dtype="float32"):
    """As it is exported: every reshape and transpose is a copy."""
    q, k, v = (
        b.permute(b.reshape(b.input(2, length, 32, dtype=dtype), (2, length, 4, 8)), (0, 2, 1, 3))
        for _ in "qkv"
    )
    scores = b.muls(b.matmul(q, b.permute(k, (0, 1, 3, 2))), 8**-0.5)
    scores = b.add(scores, b.input(length, dtype=dtype))
    mixed = b.matmul((softmax or b.softmax)(scores), v)
    return b.reshape(b.permute(mixed, (0, 2, 1, 3)), (2, length, 32))


def linear(b, x=None, width=16):
    x = b.input(8, 16) if x is None else x
    weight = b.input(x.shape[-1], width, dtype=x.dtype, scale=x.shape[-1] ** -0.5)
    return b.add(b.matmul(x, weight), b.input(width, dtype=x.dtype))
