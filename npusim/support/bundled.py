"""Finds the scenarios and fault plans that ship with npusim."""

import os
from pathlib import Path

from npusim.support.bad_input import BadInput, fold, nearest, reason

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def bundled(folder: str, suffix: str) -> dict[str, Path]:
    """The files of `scenarios` or `faults`, by the name that users type."""
    paths = (_ROOT / folder).rglob(f"[!_]*{suffix}")
    return dict(sorted((path.stem.replace("_", "-"), path) for path in paths))


def locate(what: str, name: str, folder: str, suffix: str) -> Path:
    """The file at `name`, else the bundled one of that name."""
    path = Path(name)
    try:
        exists, is_folder = bool(name) and path.exists(), bool(name) and path.is_dir()
        neighbours = [] if exists else sorted(path.parent.glob(f"*{suffix}"))
    except (OSError, ValueError) as error:
        raise BadInput(f"{name[:200]}: {reason(error)}") from None
    if exists and not is_folder:
        return path
    if is_folder and suffix == ".py" and os.path.isfile(main := path / "__main__.py"):
        return main
    known = bundled(folder, suffix)
    for known_name, known_path in known.items():
        if fold(known_name) == fold(name):
            return known_path
    problem = "is a folder, not a file" if is_folder else "no such file"
    module = name.replace(".", os.sep) + suffix
    guess = module if os.path.isfile(module) else nearest(name, [*map(str, neighbours), *known])
    hint = f"did you mean {guess!r}?" if guess else "`npusim list` shows the built-in ones"
    parts = name.split(",")
    if parts[1:] and all(fold(each) in map(fold, known) or os.path.isfile(each) for each in parts):
        hint = f"give one {what} at a time" + ", repeating --faults" * (folder == "faults")
    raise BadInput(f"{name}: {problem}, and no built-in {what} has that name; {hint}")
