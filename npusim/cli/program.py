"""What a command line says to run: the files that it reads, and how to load it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from npusim.api.scenario import ScenarioFile
from npusim.faults.plan import gather_faults
from npusim.runtime.profile import PROFILES
from npusim.session.options import Options, RunKeywords, check_devices
from npusim.session.replay import make_options
from npusim.support.bad_input import BadInput, fold
from npusim.support.bundled import locate
from npusim.views.shell import command_line


class Program:
    """Making one runs none of the user's code, so outputs can be checked before `load`."""

    def __init__(
        self, target: str, args: Sequence[str], plans: Sequence[str], keywords: RunKeywords
    ) -> None:
        self.target = target
        self.args = tuple(args)
        self.path = locate("scenario", target, "scenarios", ".py")
        self.inputs: list[str | Path] = [self.path, *self.args]
        self.inputs += [locate("plan", plan, "faults", ".toml") for plan in plans]
        # Loading may change the folder, so relative names are settled now.
        self.keywords = keywords.copy()
        self._plans = tuple(plans)
        self._suppress = tuple(keywords.get("suppress") or ())
        profile = keywords.get("profile")
        if profile and fold(str(profile)) not in PROFILES and os.path.exists(profile):
            self.keywords["profile"] = os.path.abspath(profile)
            self.inputs.append(os.path.abspath(profile))

    @property
    def title(self) -> str:
        return os.path.basename(self.path)

    def load(self) -> tuple[ScenarioFile, Options]:
        """Runs the top level of the scenario's file, then reads the plans.

        In that order, since a plan may use a kind of fault that the scenario declares.
        """
        back_here = contextlib.chdir(os.getcwd()) if self._plans else contextlib.nullcontext()
        scenario = ScenarioFile(self.target, self.args, argv=True)
        if scenario.devices is not None:
            try:
                check_devices(scenario.devices)
            except BadInput as error:
                raise BadInput(f"{self.path}: DEVICES: {error}") from None
        with back_here:
            self.keywords["faults"] = gather_faults(self._plans)
        return scenario, make_options(self.keywords, scenario.devices)

    def replay_command(self, token: str) -> str:
        target = f"./{self.target}" if self.target.startswith("-") else self.target
        args = ["--", *self.args] if self.args else []
        # A token doesn't hold these, so that it can show again what they hide.
        suppress = [word for text in self._suppress for word in ("--suppress", text)]
        return command_line(["npusim", "run", target, "--replay", token, *suppress, *args])
