"""The arguments and options that commands share, declared once as parameter types."""

from typing import Annotated, Any

import typer

from npusim.support.bad_input import whole_number


def number_option(flag: str, text: str, least: int = 1, most: int = 2**63 - 1, **more: Any) -> Any:
    """A whole number. It may be grouped as our messages print it: 1,000,000."""

    def parse(value: str) -> int:
        head, *groups = str(value).split(",")
        try:
            number: object = int(head + "".join(groups))
        except ValueError:
            number = value
        is_grouped = all(len(group) == 3 for group in groups)
        return whole_number(flag, number if is_grouped else value, least, most)

    # Not Typer's `parser`, which would swallow the message of a `ValueError`.
    def check(value: str | None) -> int | None:
        return None if value is None else parse(value)

    return typer.Option(flag, metavar="N", help=text, parser=str, callback=check, **more)


Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="A scenario file, a pyACL script or package, an executable, or a built-in's name.",
    ),
]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="-- ARGS", help="Arguments for the program.", show_default=False),
]
Plans = Annotated[
    list[str] | None,
    typer.Option(
        "--faults", metavar="PLAN", help="A fault plan: a TOML file or a built-in name. Repeatable."
    ),
]
Seed = Annotated[
    int | None,
    number_option("--seed", "Vary the timing; the same seed gives the same run.", 0, 2**128),
]
Replay = Annotated[
    str | None,
    typer.Option("--replay", metavar="TOKEN", help="Repeat the run that printed this token."),
]
Jobs = Annotated[
    int | None,
    number_option("--jobs", "Share the runs among this many processes."),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="ADDRESS", help="Send the runs to the cluster at this address."
    ),
]
Devices = Annotated[
    int | None,
    number_option("--devices", "How many devices: else the scenario's DEVICES, or 2."),
]
Profile = Annotated[
    str | None,
    typer.Option(
        "--profile", metavar="NAME|FILE", help="The chip: a2 (the default), 950, or a TOML file."
    ),
]
Kernels = Annotated[
    list[str] | None,
    typer.Option(
        "--kernels",
        metavar="FILE.py",
        help="Python kernels that stand in for the program's compiled ones. Repeatable.",
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        metavar="NAME=FILE",
        help="What stands in for a compiled model, as in m.om=m.onnx. Repeatable.",
    ),
]
Grace = Annotated[
    str | None,
    typer.Option(
        "--grace",
        metavar="TIME",
        help="How long a thread that spins or waits for real I/O keeps the others waiting.",
    ),
]
Log = Annotated[
    str | None,
    typer.Option("--log", metavar="FILE.jsonl", help="Write every record as a line of JSON."),
]
Report = Annotated[
    str | None,
    typer.Option("--report", metavar="FILE.json", help="Write the findings as JSON."),
]
JUnit = Annotated[
    str | None,
    typer.Option(
        "--junit", metavar="FILE.xml", help="Write the result as JUnit XML, for a CI server."
    ),
]
Suppress = Annotated[
    list[str] | None,
    typer.Option(
        "--suppress",
        metavar="KIND[:FILE][:LINE]",
        help="Leave out findings of this kind, anywhere or at one place. Repeatable.",
    ),
]
Quiet = Annotated[
    bool,
    typer.Option("--quiet", "-q", help="Show only the findings and the summary."),
]
MaxTasks = Annotated[
    int | None,
    number_option("--max-tasks", "Stop a run after this many tasks."),
]
MaxRecords = Annotated[
    int | None,
    number_option("--max-records", "Stop a run after this many records."),
]
MaxPolls = Annotated[
    int | None,
    number_option("--max-polls", "Stop a run after this many polls of the device with no change."),
]
Check = Annotated[
    list[str] | None,
    typer.Option("--check", metavar="FILE.py", help="Judge each run by its `check(outcome)`."),
]
