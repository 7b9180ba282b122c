"""What the tests of the operator framework share."""

import linecache

import numpy as np

import npusim
from npusim import ops

SHARED = 1024
"""Long enough for the heuristic to split a product, which then needs a workspace."""


def run(body, *args, **options):
    """Run `body(rt, stream, *args)` on device 0. A reset then releases whatever it left there."""

    async def main(rt):
        rt.set_device(0)
        value = await body(rt, rt.create_stream(name="compute"), *args)
        await rt.reset_device(0, force=True)
        return value

    return npusim.run(main, logger=False, **options)


def clean(body, *args, **options):
    """The outcome of a run that must have no finding at all."""
    outcome = run(body, *args, **options)
    assert not outcome.findings, "\n".join(map(str, outcome.findings))
    return outcome


def kinds(outcome):
    return sorted({finding.kind for finding in outcome.findings})


def sources(outcome, kind):
    """The source lines that the first finding of this kind sites."""
    finding = next(finding for finding in outcome.findings if finding.kind == kind)
    return [linecache.getline(site.file, site.line).strip() for site in finding.sites]


async def product(rt, fill=1.0, rows=8):
    """Two factors and room for their product, every item of which is `fill * SHARED`."""
    left = await rt.to_device(np.full((rows, SHARED), fill), "float32", name="left")
    right = await rt.to_device(np.ones((SHARED, 8)), "float32", name="right")
    return left, right, await rt.to_device(np.zeros((rows, 8)), "float32", name="out")


async def items(rt, buffer):
    """The distinct values that it holds now."""
    return np.unique(await rt.read_now(buffer)).tolist()


@ops.operator
def double(x: npusim.In, *, out: npusim.Out):
    """Its algorithms trade workspace for time, and the heuristic never takes the fastest."""
    return {"out": (x.shape, x.dtype)}


def _twice(p):
    p.out[...] = 2 * p.x


def _copies(count):
    return lambda p: {"copies": ((count, *p.x.shape), p.x.dtype)}


double.algorithm("lean", flops=lambda p: 9e9)(_twice)
double.algorithm("usual", flops=lambda p: 3e9, scratch=_copies(1), prefer=lambda p: len(p.x) >= 64)(
    _twice
)
double.algorithm("greedy", flops=lambda p: 1e9, scratch=_copies(64), when=lambda p: len(p.x) != 99)(
    _twice
)
