"""`npusim run`: one run of a program, with its live log, findings and output files."""

import contextlib
import functools
from typing import TYPE_CHECKING

import typer

from npusim.cli import exits, options
from npusim.cli.outputs import checked_outputs
from npusim.support.atomic import Output
from npusim.trace.recorder import Subscriber
from npusim.views.findings import show_findings
from npusim.views.report import write_report
from npusim.views.summary import RunSummary
from npusim.views.terminal import Terminal

if TYPE_CHECKING:
    from npusim.cli.program import Program


def run(
    target: options.Target,
    args: options.Arguments = None,
    plans: options.Plans = None,
    seed: options.Seed = None,
    replay: options.Replay = None,
    log: options.Log = None,
    report: options.Report = None,
    suppress: options.Suppress = None,
    quiet: options.Quiet = False,
    devices: options.Devices = None,
    profile: options.Profile = None,
    max_tasks: options.MaxTasks = None,
    max_records: options.MaxRecords = None,
    max_polls: options.MaxPolls = None,
) -> None:
    """Run a scenario once, and show what the runtime did and what went wrong."""
    from npusim.cli.program import Program

    program = Program(
        target,
        args or (),
        plans or (),
        {
            "seed": seed,
            "replay": replay,
            "suppress": suppress,
            "devices": devices,
            "profile": profile,
            "max_tasks": max_tasks,
            "max_records": max_records,
            "max_polls": max_polls,
        },
    )
    outputs = checked_outputs({"--log": log, "--report": report}, program.inputs)
    raise typer.Exit(_run_once(program, outputs, quiet))


def _run_once(program: "Program", outputs: dict[str, Output], quiet: bool) -> int:
    from npusim.cli.interrupts import Interrupts
    from npusim.engine.hosting import run_blocking
    from npusim.session.run import Run

    terminal = Terminal.stderr()
    scenario, run_options = program.load()
    # Not the outcome: a run that is cut off gives none, but still makes its last records.
    summary = RunSummary()
    subscribers: list[Subscriber] = [summary]
    with Interrupts() as interrupts, contextlib.ExitStack() as stack:
        files = {flag: stack.enter_context(output.open()) for flag, output in outputs.items()}
        if "--log" in files:
            from npusim.trace.structured import to_json_lines

            subscribers.append(to_json_lines(files["--log"]))
        if not quiet:
            from npusim.views.live import LiveLog

            subscribers.append(LiveLog(terminal, scenario.path))
        one = Run(run_options, subscribers, keep_log=False)
        with interrupts.stopping(one.interrupt):
            run_blocking(functools.partial(one.play, scenario), one.interrupt)
        if "--report" in files:
            write_report(files["--report"], summary.ok, 1, summary.findings)
        show_findings(terminal, summary.findings, program.replay_command)
        terminal.show(summary.line())
    return exits.CLEAN if summary.ok else exits.FAILED
