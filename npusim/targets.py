"""Tells what sort of program a file holds, without running it, and makes its `Target`."""

from __future__ import annotations

import ast
import dataclasses
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from npusim.support.bundled import locate
from npusim.support.reading import decode, read_bytes
from npusim.support.source import MAX_SOURCE_BYTES
from npusim.trace.stacks import Stack

if TYPE_CHECKING:
    from npusim.acl.standins import StandIns
    from npusim.session.options import RunKeywords
    from npusim.session.run import Run

Main: TypeAlias = Callable[..., Any] | str | os.PathLike[str]
Sort: TypeAlias = Literal["scenario", "script", "executable"]

_MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_MAX_MODULES_READ = 200
# With these, a file may reach modules that it doesn't name.
_LOADERS = ("importlib", "runpy", "unittest")


class Loaded(Protocol):
    @property
    def devices(self) -> object:
        """How many the program asks for, or None."""

    async def play(self, run: Run) -> None: ...


@dataclasses.dataclass(frozen=True)
class UsesAcl:
    """Marks a plain function as a pyACL program, where it would be taken for a scenario's."""

    function: Callable[[], object]
    stack: Stack

    def __call__(self) -> object:
        return self.function()


def target_of(
    main: Main, args: tuple[Any, ...], keywords: RunKeywords, argv: bool = False
) -> Loaded:
    """With `argv`, a scenario's arguments are a command line's, as any other program's are."""
    if isinstance(main, UsesAcl):
        from npusim.acl.python.script import Function

        return Function(main.function, main.stack, *_setting(keywords))
    if isinstance(main, str | os.PathLike):
        path = str(locate("scenario", os.fspath(main), "scenarios", ".py"))
        if (sort := sort_of(path)) != "scenario":
            return _program(sort, path, args, keywords)
    from npusim.api.scenario import ScenarioFile, scenario_of
    from npusim.session.options import refuse_program_options

    refuse_program_options(keywords)
    if isinstance(main, str | os.PathLike):
        return ScenarioFile(path, args, argv)
    return scenario_of(main, args)


def _program(sort: Sort, path: str, args: tuple[Any, ...], keywords: RunKeywords) -> Loaded:
    words = tuple(os.fspath(arg) if isinstance(arg, os.PathLike) else str(arg) for arg in args)
    if sort == "executable":
        from npusim.acl.c.executable import Executable

        return Executable(path, words, *_setting(keywords))
    from npusim.acl.python.script import Script

    return Script(path, words, *_setting(keywords))


def _setting(keywords: RunKeywords) -> tuple[StandIns, float | None]:
    from npusim.acl.standins import StandIns
    from npusim.session.options import grace_of

    return StandIns(keywords.get("kernels"), keywords.get("models")), grace_of(keywords)


def sort_of(path: str | os.PathLike[str]) -> Sort:
    """A file that is none of them is called a scenario, whose loader says what it lacks."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return "scenario"
    if _is_executable(path):
        return "executable"
    if (tree := _parsed(path)) is None:
        return "scenario"
    imported = set[str]()
    for name in _imports(tree):  # the outermost come first
        imported.add(name.partition(".")[0])
        if "acl" in imported:
            return "script"
    coroutines = [node for node in tree.body if isinstance(node, ast.AsyncFunctionDef)]
    if any([arg.arg for arg in each.args.args[:1]] == ["rt"] for each in coroutines):
        return "scenario"
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    if "main" in _defined(tree) and "main" not in names:  # it waits to be called
        return "scenario"
    if _neighbours_import_acl(Path(path), tree):
        return "script"
    # An installed package may import `acl`, or a folder that the file puts on the path.
    unknown = {name for name in imported if name in _LOADERS or name not in sys.stdlib_module_names}
    return "script" if unknown - {"numpy"} and "npusim" not in imported else "scenario"


def _is_executable(path: str | os.PathLike[str]) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.readline(256)
    except OSError:
        return False
    is_wrapper = start.startswith(b"#!") and b"python" not in start and Path(path).suffix != ".py"
    return start.startswith(_MACHINE_CODE) or (is_wrapper and os.access(path, os.X_OK))


def _parsed(path: str | os.PathLike[str]) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(decode(read_bytes(path, MAX_SOURCE_BYTES)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _defined(tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.ImportFrom):
            yield from (alias.asname or alias.name for alias in node.names)


def _imports(tree: ast.Module) -> Iterator[str]:
    """Every name that may be a module's. A relative one keeps its dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (package + alias.name for alias in node.names)


def _neighbours_import_acl(script: Path, tree: ast.Module) -> bool:
    files, trees = [script], {script: tree}
    for file in files:  # grows as it is read
        if (each := trees.get(file) or _parsed(file)) is None:
            continue
        for name in _imports(each):
            if name.partition(".")[0] == "acl":
                return True
            level = len(name) - len(name.lstrip("."))
            place = Path(file.parent, *[".."] * (level - 1)) if level else script.parent
            for part in name.lstrip(".").split("."):
                place = Path(os.path.normpath(place / part))
                for found in (Path(f"{place}.py"), place / "__init__.py"):
                    is_new = len(files) < _MAX_MODULES_READ and found not in files
                    files += [found] if is_new and os.path.isfile(found) else []
    return False
