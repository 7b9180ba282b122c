"""The table of commands, and the options that come before one."""

from typing import Annotated

import typer

from npusim.cli import explain, explore, learn, listing, profile, run, sdk, sweep, view

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # boxed help takes half as long again to show
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("explore")(explore.explore)
app.command("sweep")(sweep.sweep)
app.command("profile")(profile.profile)
app.command("view")(view.view)
app.command("sdk")(sdk.sdk)
app.command("learn")(learn.learn)
app.command("list")(listing.list_built_ins)
app.command("explain")(explain.explain)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        try:
            print(f"npusim {metadata.version('npusim')}")
        except metadata.PackageNotFoundError:
            print("npusim (not installed, so its version is unknown)")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run host programs on an emulated Ascend NPU runtime, and make them fail on demand.

    Start with: npusim run stop-on-failure
    """
