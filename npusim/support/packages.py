"""Where a user's file finds its imports, when it may be one module of a package."""

from __future__ import annotations

import ast
import importlib.util
import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from npusim.support.bad_input import BadInput


class Home(NamedTuple):
    folder: str
    """For the front of the path, where Python would put it."""
    package: str | None = None
    """Set if the file is run as by `python -m`."""
    fallbacks: tuple[str, ...] = ()
    """For the end of the path."""


def home_of(file: str, source: str) -> Home:
    """`file` is absolute, and `source` compiles."""
    levels, names = _levels_imported(source), list[str]()
    root = folder = os.path.dirname(os.path.realpath(file) if levels else file)
    while len(names) < levels or os.path.isfile(os.path.join(root, "__init__.py")):
        parent, name = os.path.split(root)
        if not name or "." in name:
            break
        root = parent
        names.insert(0, name)
    if not names:
        return Home(folder)
    if levels or os.path.basename(file) == "__main__.py":
        return Home(root, ".".join(names), (folder,))
    return Home(folder, None, (root,))


def refuse_a_namesake(file: str, home: Home) -> None:
    """For a file that shares this process's modules: its package's name may be taken."""
    if home.package is None:
        return
    name = home.package.partition(".")[0]
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # a module that was made by hand
        return
    if spec is not None:
        found = next(iter(spec.submodule_search_locations or ()), spec.origin or "")
        if os.path.realpath(found) != os.path.realpath(os.path.join(home.folder, name)):
            raise BadInput(
                f"{file}: the name of its package, {name!r}, is taken by {found}; "
                "rename the package, or run the file in a process of its own"
            )


def _levels_imported(source: str) -> int:
    """The most dots in a relative import that the file has no other way to make."""
    with warnings.catch_warnings(action="ignore"):
        nodes: list[ast.AST] = [ast.parse(source)]
    for node in nodes:  # grows as it is read
        if not (isinstance(node, ast.Try) and _imported(node.body) & _imported(node.handlers)):
            nodes += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)]
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _imported(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that imports bind. A handler that binds the same ones again is a fallback."""
    aliases = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.alias))
    return {alias.asname or alias.name for alias in aliases}
