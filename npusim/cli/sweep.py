"""`npusim sweep`: try every fault at every place, and grade what the program does."""

import contextlib
from typing import Annotated

import typer

from npusim.cli import exits, options
from npusim.cli.outputs import checked_outputs
from npusim.views.terminal import Terminal

Kinds = Annotated[
    list[str] | None,
    typer.Option(
        "--kinds",
        metavar="A,B",
        help="The kinds of fault to try. By default, all but corrupt, slow and stall.",
    ),
]
Depth = Annotated[
    int | None, options.number_option("--depth", "2 adds a second fault during recovery.", most=2)
]
Schedules = Annotated[
    int | None,
    options.number_option("--schedules", "Try each fault under this many schedules.", most=10**6),
]
EveryPoint = Annotated[
    bool, typer.Option("--all", help="Try every pass of a loop, instead of a sample.")
]
Page = Annotated[
    str | None,
    typer.Option("--html", metavar="FILE", help="Write the verdicts as a grid over the source."),
]


def sweep(
    target: options.Target,
    args: options.Arguments = None,
    kinds: Kinds = None,
    depth: Depth = None,
    schedules: Schedules = None,
    every_point: EveryPoint = False,
    plans: options.Plans = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    cluster: options.Cluster = None,
    report: options.Report = None,
    page: Page = None,
    suppress: options.Suppress = None,
    quiet: options.Quiet = False,
    devices: options.Devices = None,
    profile: options.Profile = None,
    max_tasks: options.MaxTasks = None,
    max_records: options.MaxRecords = None,
    max_polls: options.MaxPolls = None,
) -> None:
    """Make each call and task fail in turn, and grade the program's error handling."""
    from npusim.cli.interrupts import Interrupts
    from npusim.cli.program import Program
    from npusim.cli.searching import searching
    from npusim.search import sweep as search_faults
    from npusim.views.page import render_sweep_page
    from npusim.views.sweep import show_sweep, write_sweep_report

    program = Program(
        target,
        args or (),
        plans or (),
        {
            "seed": seed,
            "suppress": suppress,
            "devices": devices,
            "profile": profile,
            "max_tasks": max_tasks,
            "max_records": max_records,
            "max_polls": max_polls,
        },
    )
    outputs = checked_outputs({"--report": report, "--html": page}, program.inputs)
    terminal = Terminal.stderr()
    scenario, run_options = program.load()
    chosen = search_faults.chosen_kinds(kinds or None)  # before any worker is started
    result = search_faults.Sweep(interrupted=True)
    with Interrupts() as interrupts, contextlib.ExitStack() as stack:
        files = {flag: stack.enter_context(output.open()) for flag, output in outputs.items()}
        with searching("sweeping", terminal, interrupts, jobs, cluster, quiet) as search:
            result = search_faults.sweep(
                scenario,
                run_options,
                search.workers,
                kinds=chosen,
                depth=depth or 1,
                schedules=schedules or 1,
                every_point=every_point,
                progress=search.progress,
            )
        if "--report" in files:
            write_sweep_report(files["--report"], result)
        if "--html" in files:
            html = render_sweep_page(result.verdicts, program.title, program.replay_command)
            files["--html"].write(html)
        show_sweep(terminal, result, program.replay_command, table=not quiet)
    raise typer.Exit(exits.CLEAN if result.ok else exits.FAILED)
