"""Joins the searches to the front ends, for use from Python."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, Unpack

from npusim.search import explore as exploring
from npusim.search import sweep as sweeping
from npusim.search.exploration import Exploration
from npusim.search.verdict import Check
from npusim.search.workers import open_workers
from npusim.session.options import RunKeywords
from npusim.session.replay import make_options
from npusim.support.bad_input import BadInput
from npusim.targets import Main, target_of


def explore(
    main: Main,
    *args: Any,
    schedules: int | None = None,
    duration: float | str | None = None,
    strategy: Literal["mixed", "random", "pct", "exhaustive"] = "mixed",
    max_failures: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    logger: Literal[False] | None = None,
    **options: Unpack[RunKeywords],
) -> Exploration:
    """Run `main` under many schedules, and shrink each distinct failure to one that replays.

    It stops after `schedules` runs, `duration` of real time (seconds, or text like "30s"), or
    `max_failures` failing runs. Another `seed` gives other schedules. A search logs nothing.
    """
    _refuse_unfit(logger, options)
    target = target_of(main, args, options)
    with open_workers(jobs, cluster) as workers:
        return exploring.explore(
            target,
            make_options(options, target.devices),
            workers,
            schedules=schedules,
            duration=duration,
            strategy=strategy,
            max_failures=max_failures,
        )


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
    logger: Literal[False] | None = None,
    **options: Unpack[RunKeywords],
) -> sweeping.Sweep:
    """Run `main` once for each fault at each place where it can strike, and grade each run.

    `check(outcome)` may call a run wrong. `depth=2` adds a second fault during recovery, and
    `schedules` tries each under several. A long loop is sampled, unless `all` is set.
    The runs are spread over `jobs` processes, or over the Dask cluster at the address `cluster`.
    """
    _refuse_unfit(logger, options)
    target = target_of(main, args, options)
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


def _refuse_unfit(logger: object, options: RunKeywords) -> None:
    if isinstance(number := options.get("schedule"), int):
        raise BadInput(f"`schedule` fixes one run; did you mean `schedules={number}`?")
    if logger not in (None, False):
        raise BadInput(
            "a search logs nothing; give `logger` to `run`, with a finding's replay token"
        )
