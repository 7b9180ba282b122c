"""Both phases in one call, on a workspace that belongs to the stream and goes with it."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from npusim.ops.executor import Executor
from npusim.runtime import memory
from npusim.runtime.errors import AclError
from npusim.runtime.host import HostThread
from npusim.runtime.region import Region
from npusim.runtime.stream import Stream
from npusim.trace.codes import Code


def plan_within_memory(
    plan: Callable[[int | None], Executor], workspace_of: Callable[[int], object]
) -> Executor:
    """Plan, and get a workspace. While memory runs out, plan again for a smaller one."""
    executor = plan(None)
    while executor.plan.workspace:
        try:
            workspace_of(executor.plan.workspace)
            break
        except AclError as error:
            if error.code != Code.RT_MEMORY_ALLOCATION:
                raise
            try:
                executor = plan(executor.plan.workspace - 1)
            except AclError as refusal:
                raise (error if refusal.code == Code.ACLNN_ERR_PARAM_INVALID else refusal) from None
    return executor


def stream_workspace(host: HostThread, stream: Stream, size: int) -> Region:
    """O6: one serves all of a stream's operators.

    An outgrown one may still be in use, so it is kept. Doubling keeps those few.
    """
    old = stream.workspace
    if old is not None and old.nbytes >= size:
        return old
    device = stream.device
    roomy = max(size, 2 * old.nbytes if old else 0)
    size = roomy if 2 * roomy <= device.capacity - device.memory.used else size
    name = f"managed workspace of {stream.label}".replace("`", "")
    stream.workspace = region = memory.malloc(host, np.dtype(np.uint8), (size,), name, False)
    del host.process.alive[region.allocation]  # not the program's to free
    stream.on_release.append(functools.partial(memory.discard, host, region))
    return region
