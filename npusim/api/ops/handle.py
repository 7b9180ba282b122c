"""A handle: how algorithms are chosen, and the cache of those choices."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal

from npusim.api.door import Door
from npusim.api.runtime import Runtime
from npusim.ops.frozen import dump_choices, load_choices
from npusim.ops.selection import Selector
from npusim.support.atomic import Output
from npusim.support.bad_input import one_of, real_number, whole_number
from npusim.support.units import SECOND, parse_size


class Handle:
    """Give it to an operator as `handle=`. Without one, a run has a heuristic handle of its own.

    Problems share a choice if `buckets` ("pow2", or lengths) round their shapes up to the same,
    or if no length differs by more than the fraction `near`. `frozen` is a file that `save` wrote.
    """

    def __init__(
        self,
        rt: Runtime,
        mode: Literal["heuristic", "autotune"] = "heuristic",
        *,
        workspace_limit: int | str | None = None,
        cache_size: int = 256,
        buckets: Sequence[int] | Literal["pow2"] = (),
        near: float = 0.0,
        frozen: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(rt, Runtime):
            raise TypeError("a handle belongs to a run: write `ops.Handle(rt, ...)`")
        self._door = rt._door
        self._it = selector = Selector(rt._door.process.profile)
        selector.autotunes = one_of("mode", mode, ["heuristic", "autotune"]) == "autotune"
        if workspace_limit is not None:
            selector.workspace_limit = (
                parse_size("workspace_limit", workspace_limit) if workspace_limit else 0
            )
        selector.cache_size = whole_number("cache_size", cache_size, 1)
        if isinstance(buckets, str):
            one_of("value of buckets", buckets, ["pow2"])
            selector.buckets = "pow2"
        else:
            selector.buckets = tuple(whole_number("a bucket", length, 1) for length in buckets)
        selector.near = real_number("near", near, 0, 1)
        if frozen is not None:
            selector.frozen = load_choices(frozen, selector.profile)

    @property
    def hits(self) -> int:
        return self._it.hits

    @property
    def misses(self) -> int:
        return self._it.misses

    @property
    def evictions(self) -> int:
        return self._it.evictions

    @property
    def tuning_time(self) -> float:
        """Modelled seconds spent on autotuning."""
        return self._it.tuning_time / SECOND

    def save(self, path: str | os.PathLike[str]) -> None:
        """Freeze its choices in a file."""
        choices = self._it.frozen | {str(key): name for key, name in self._it.chosen.items()}
        with Output(os.fspath(path)).open() as file:
            file.write(dump_choices(choices, self._it.profile))


def selector_of(door: Door, handle: Handle | None) -> Selector:
    if handle is None:
        if door.default_selector is None:
            door.default_selector = Selector(door.process.profile)
        return door.default_selector
    if not isinstance(handle, Handle) or handle._door is not door:
        raise TypeError("`handle` must be an `ops.Handle` of this run")
    return handle._it
