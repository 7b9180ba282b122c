"""Tells from a suite's files whether any of its tests asks for our `acl`.

That has to be known before pytest imports the files, since they may say `import acl` at the top.
Decorators are followed through imports, assignments and wrapper functions, so that it doesn't
matter what a project calls them.
"""

from __future__ import annotations

import ast
import fnmatch
from collections.abc import Iterator, Sequence

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def asks_for_acl(trees: Sequence[ast.Module], test_names: Sequence[str], always: bool) -> bool:
    """`test_names` is pytest's `python_functions`. With `always`, its settings ask for `acl`."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    functions = [node for node in nodes if isinstance(node, _FUNCTIONS)]
    ours = _aliases(trees, {"npusim.test"})
    if any(type(each) is ast.FunctionDef and _is_decorated(each, ours) for each in functions):
        return True
    fixture = _aliases(
        trees, {"pytest.fixture", "pytest_asyncio.fixture", "pytest_trio.trio_fixture"}
    )
    fixtures = [each for each in functions if _is_decorated(each, fixture)]
    if any(_fixture_name(each) == "acl" and not _takes_acl(each) for each in fixtures):
        return False  # the project's own takes the place of ours
    patterns = [f"{name}*" if name.isidentifier() else name for name in test_names]
    tests = [f for f in functions if any(fnmatch.fnmatchcase(f.name, p) for p in patterns)]
    return always or any(map(_takes_acl, fixtures + tests)) or any(map(_asks_by_name, nodes))


def _aliases(trees: Sequence[ast.Module], names: set[str]) -> set[str]:
    """Those names, and every other that the top level of some file gives them or wraps them in."""
    bindings = [pair for tree in trees for node in _top_level(tree) for pair in _bindings(node)]
    while True:
        found = {name for name, uses in bindings if uses & names}
        found |= {  # through a module's own alias, as in `import npusim as sim`
            f"{name}.{known.partition('.')[2]}"
            for name, uses in bindings
            for known in names
            if "." in known and uses == {known.partition(".")[0]}
        }
        if found <= names:
            return names
        names = names | found


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if isinstance(child, ast.If | ast.Try | ast.ExceptHandler):
            yield from _top_level(child)


def _bindings(node: ast.AST) -> Iterator[tuple[str, set[str]]]:
    """Each name that a statement binds, with the names that its value is made from."""
    if isinstance(node, ast.Import):
        yield from ((each.asname, {each.name}) for each in node.names if each.asname)
    elif isinstance(node, ast.ImportFrom):
        for each in node.names:
            yield each.asname or each.name, {each.name, f"{node.module}.{each.name}"}
    elif isinstance(node, ast.Assign):
        yield from ((ast.unparse(target), _names_in(node.value)) for target in node.targets)
    elif isinstance(node, ast.FunctionDef):
        yield node.name, {name for statement in node.body for name in _names_in(statement)}


def _names_in(node: ast.AST) -> set[str]:
    found = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            found.add(each.id)
        elif isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name):
            found |= {f"{each.value.id}.{each.attr}", each.attr}
    return found


def _is_decorated(function: ast.FunctionDef | ast.AsyncFunctionDef, names: set[str]) -> bool:
    decorators = (d.func if isinstance(d, ast.Call) else d for d in function.decorator_list)
    return any(_names_in(decorator) & names for decorator in decorators)


def _fixture_name(function: ast.FunctionDef | ast.AsyncFunctionDef) -> object:
    keywords = [k for d in function.decorator_list if isinstance(d, ast.Call) for k in d.keywords]
    given = (getattr(keyword.value, "value", None) for keyword in keywords if keyword.arg == "name")
    return next(given, function.name)


def _takes_acl(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(arg.arg == "acl" for arg in [*function.args.args, *function.args.kwonlyargs])


def _asks_by_name(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.Call)
        and getattr(node.func, "attr", None) in ("usefixtures", "getfixturevalue")
        and any(getattr(each, "value", None) == "acl" for each in ast.walk(node))
    )
