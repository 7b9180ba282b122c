"""Where a user's file finds its imports, when it may be one module of a package."""

from __future__ import annotations

import ast
import os
import warnings
from typing import NamedTuple


class Home(NamedTuple):
    folder: str
    """For the front of the path, where Python would put it."""
    package: str | None = None
    """Set if the file is run as by `python -m`."""
    fallbacks: tuple[str, ...] = ()
    """For the end of the path."""


def home_of(file: str, source: str) -> Home:
    """`file` is absolute, and `source` compiles."""
    root = folder = os.path.dirname(file)
    levels, names = _levels_imported(source), list[str]()
    while len(names) < levels or os.path.isfile(os.path.join(root, "__init__.py")):
        parent, name = os.path.split(root)
        if not name or "." in name:
            break
        root = parent
        names.insert(0, name)
    if not names:
        return Home(folder)
    return Home(root, ".".join(names)) if levels else Home(folder, fallbacks=(root,))


def _levels_imported(source: str) -> int:
    """The most dots in a relative import that the file can't do without."""
    with warnings.catch_warnings(action="ignore"):
        nodes: list[ast.AST] = [ast.parse(source)]
    for node in nodes:  # grows as it is read
        if not (isinstance(node, ast.Try) and any(map(_is_for_imports, node.handlers))):
            nodes += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)]
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _is_for_imports(handler: ast.ExceptHandler) -> bool:
    caught = "Exception" if handler.type is None else ast.unparse(handler.type)
    return any(name in caught for name in ("ImportError", "ModuleNotFoundError", "Exception"))
