"""Lets a suite that uses our `acl` import it while it is collected, if no other `acl` is there."""

from __future__ import annotations

import ast
import fnmatch
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import pytest

_MAX_FOLDERS = 5_000


class LastResort:
    """The last on `sys.meta_path`. It looks at the suite only when an `import acl` would fail."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._given: dict[str, ModuleType] = {}

    def install(self) -> None:
        sys.meta_path.append(self)
        self._config.add_cleanup(self._remove)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "acl" or not self._is_wanted:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary one will do, since `exec_module` replaces it."""

    def exec_module(self, module: ModuleType) -> None:
        from npusim.acl.python.binding import modules

        self._given = modules()
        sys.modules.update(self._given)

    def _remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name, module in self._given.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]

    @functools.cached_property
    def _is_wanted(self) -> bool:
        config = self._config
        given = [Path(arg.partition("::")[0]) for arg in config.known_args_namespace.file_or_dir]
        places = [*(config.invocation_params.dir / path for path in given), config.rootpath]
        patterns = [*config.getini("python_files"), "conftest.py"]
        nodes = [
            node
            for file in dict.fromkeys(_files(places, patterns, config.getini("norecursedirs")))
            for node in _nodes(file)
        ]
        if any(map(_is_a_plain_test_of_ours, nodes)):
            return True
        asks = "acl" in config.getini("usefixtures") or any(map(_asks_for_acl, nodes))
        return asks and not any(map(_is_their_own_fixture, nodes))


def _files(places: Sequence[Path], wanted: Sequence[str], skipped: Sequence[str]) -> Iterator[Path]:
    def matches(name: str, patterns: Sequence[str]) -> bool:
        return any(fnmatch.fnmatch(name, os.path.basename(pattern)) for pattern in patterns)

    for place in places:
        if place.is_file():
            yield place
        for count, (folder, folders, names) in enumerate(os.walk(place)):
            is_left_out = count > _MAX_FOLDERS or "pyvenv.cfg" in names
            folders[:] = [] if is_left_out else [f for f in folders if not matches(f, skipped)]
            yield from (Path(folder, name) for name in names if matches(name, wanted))


def _nodes(file: Path) -> list[ast.AST]:
    try:
        source = file.read_bytes()
        return list(ast.walk(ast.parse(source))) if b"acl" in source or b"npusim" in source else []
    except (OSError, SyntaxError, ValueError, RecursionError):
        return []


def _decorators(node: ast.AST) -> list[str]:
    found = getattr(node, "decorator_list", ())
    return [ast.unparse(each.func if isinstance(each, ast.Call) else each) for each in found]


def _is_a_plain_test_of_ours(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and bool(
        {"npusim.test", "test"} & {*_decorators(node)}
    )


def _is_a_fixture(node: ast.AST) -> bool:
    return any(name.endswith("fixture") for name in _decorators(node))


def _asks_for_acl(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        by_name = getattr(node.func, "attr", None) in ("usefixtures", "getfixturevalue")
        return by_name and any(getattr(arg, "value", None) == "acl" for arg in node.args)
    return (
        isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and (node.name.startswith("test") or _is_a_fixture(node))
        and any(arg.arg == "acl" for arg in [*node.args.args, *node.args.kwonlyargs])
    )


def _is_their_own_fixture(node: ast.AST) -> bool:
    return getattr(node, "name", None) == "acl" and _is_a_fixture(node) and not _asks_for_acl(node)
