"""Algorithm choices in a file, made once and used ever after (A4)."""

from __future__ import annotations

import json
import os

from npusim.runtime.profile import Profile, profile_to_table
from npusim.support.bad_input import BadInput, fold, quoted
from npusim.support.reading import check_version, known_keys, read_toml

FROZEN_FORMAT = "npusim-choices"
FROZEN_VERSION = 1


def device_of(profile: Profile) -> str:
    """Choices hold for one set of figures, so a profile's changes are part of its name."""
    changes = [
        f"{key}={value}" for key, value in profile_to_table(profile).items() if key != "base"
    ]
    return " ".join([profile.name, *changes])


def dump_choices(choices: dict[str, str], profile: Profile) -> str:
    def text(value: str) -> str:  # a JSON string is a TOML string
        return json.dumps(value, ensure_ascii=False)

    lines = [
        f'format = "{FROZEN_FORMAT}"',
        f"version = {FROZEN_VERSION}",
        f"device = {text(device_of(profile))}",
        "",
        "[choices]",
        *(f"{text(problem)} = {text(name)}" for problem, name in sorted(choices.items())),
    ]
    return "\n".join(lines) + "\n"


def load_choices(path: str | os.PathLike[str], profile: Profile) -> dict[str, str]:
    document = read_toml(path)
    try:
        document = known_keys(document, ["format", "version", "device", "choices"])
        if fold(str(document.get("format"))) != fold(FROZEN_FORMAT):
            raise BadInput(f'not a file of frozen choices, which has format = "{FROZEN_FORMAT}"')
        check_version(document.get("version"), FROZEN_VERSION)
        if fold(str(document.get("device"))) != fold(device_of(profile)):
            raise BadInput(
                f"its choices were made for the device {quoted(document.get('device'))}, and this "
                f"run's is {device_of(profile)!r}: tune again on this one, and save a new file"
            )
        choices = document.get("choices", {})
        if not isinstance(choices, dict) or not all(isinstance(v, str) for v in choices.values()):
            raise BadInput("key 'choices' must be a table from problems to algorithms' names")
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    return {problem.strip(): name.strip().casefold() for problem, name in choices.items()}
