"""`npusim run`: one run of a program, with its live log, findings and output files."""

import contextlib
import functools
from typing import TYPE_CHECKING

import typer

from npusim.cli import exits, options
from npusim.cli.drawing import TimelineFile, check_timeline_name
from npusim.cli.outputs import checked_outputs
from npusim.cli.shared import takes_program
from npusim.support.atomic import Output
from npusim.trace.recorder import Subscriber
from npusim.views.findings import show_findings
from npusim.views.report import write_report
from npusim.views.summary import RunSummary
from npusim.views.terminal import Terminal

if TYPE_CHECKING:
    from npusim.cli.program import Program


@takes_program
def run(
    program: "Program",
    seed: options.Seed = None,
    replay: options.Replay = None,
    log: options.Log = None,
    report: options.Report = None,
    timeline: TimelineFile = None,
    quiet: options.Quiet = False,
) -> None:
    """Run a program once, and show what the runtime did and what went wrong."""
    check_timeline_name(timeline)
    names = {"--log": log, "--report": report, "--timeline": timeline}
    outputs = checked_outputs(names, program.inputs)
    raise typer.Exit(_run_once(program, seed, replay, outputs, quiet))


def _run_once(
    program: "Program",
    seed: int | None,
    replay: str | None,
    outputs: dict[str, Output],
    quiet: bool,
) -> int:
    from npusim.cli.interrupts import Interrupts
    from npusim.engine.hosting import run_blocking
    from npusim.session.run import Run
    from npusim.views.timeline import Builder
    from npusim.views.timeline.lanes import ShortRun

    terminal = Terminal.stderr()
    target, run_options = program.load(seed, replay)
    # Not the outcome: a run that is cut off gives none, but still makes its last records.
    summary = RunSummary()
    builder, short_run = Builder(), ShortRun()
    subscribers: list[Subscriber] = [summary]
    with Interrupts() as interrupts, contextlib.ExitStack() as stack:
        files = {flag: stack.enter_context(output.open()) for flag, output in outputs.items()}
        if "--log" in files:
            from npusim.trace.structured import to_json_lines

            subscribers.append(to_json_lines(files["--log"]))
        if "--timeline" in files:
            subscribers.append(builder.add_record)
        if not quiet:
            from npusim.views.live import LiveLog

            subscribers += LiveLog(terminal, str(program.path)), short_run
        one = Run(run_options, subscribers, keep_log=False)
        with interrupts.stopping(one.interrupt):
            run_blocking(functools.partial(one.play, target), one.interrupt)
        if "--report" in files:
            write_report(files["--report"], summary.ok, 1, summary.findings)
        if "--timeline" in files:
            from npusim.views.timeline.files import write_timeline

            name = outputs["--timeline"].name
            write_timeline(files["--timeline"], name, builder.finish(), program.title)
        if lanes := short_run.lanes(terminal.console.width):
            terminal.show(*lanes)
        show_findings(terminal, summary.findings, program.replay_command)
        terminal.show(summary.line())
    return exits.CLEAN if summary.ok else exits.FAILED
