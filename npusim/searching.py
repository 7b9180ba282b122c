"""Joins the searches to the front ends, for use from Python."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

from npusim.api.running import Main
from npusim.api.scenario import target_of
from npusim.search import sweep as sweeping
from npusim.search.verdict import Check
from npusim.search.workers import open_workers
from npusim.session.options import RunKeywords
from npusim.session.replay import make_options


def sweep(
    main: Main,
    *args: Any,
    check: Check | None = None,
    kinds: str | Iterable[str] | None = None,
    depth: int = 1,
    schedules: int = 1,
    all: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    **options: Unpack[RunKeywords],
) -> sweeping.Sweep:
    """Run `main` once for each fault at each place where it can strike, and grade each run.

    `check(outcome)` may call a run wrong. `depth=2` adds a second fault during recovery, and
    `schedules` tries each under several. A long loop is sampled, unless `all` is set.
    The runs are spread over `jobs` processes, or over the Dask cluster at the address `cluster`.
    """
    target = target_of(main, args)
    with open_workers(jobs, cluster) as workers:
        return sweeping.sweep(
            target,
            make_options(options, target.devices),
            workers,
            kinds=kinds,
            check=check,
            depth=depth,
            schedules=schedules,
            every_point=all,
        )
