"""Changes how a Python program is written, and keeps what it does and the numbers of its lines."""

import ast

from tests.evidence.generator import NAMES


def _edited(source, edits):
    """Each edit is a line, the columns that it replaces, and the new text."""
    lines = source.encode().splitlines(keepends=True)
    for line, start, stop, text in sorted(edits, reverse=True):
        lines[line - 1] = lines[line - 1][:start] + text.encode() + lines[line - 1][stop:]
    return b"".join(lines).decode()


def with_wrapped_calls(source, wrapper):
    """In each function, `a.b(c)` becomes `wrapper(a.b)(c)`."""
    functions = (ast.FunctionDef, ast.AsyncFunctionDef)
    methods = {
        node.func
        for function in ast.walk(ast.parse(source))
        if isinstance(function, functions)
        for statement in function.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    }
    edits = []
    for each in methods:
        edits.append((each.lineno, each.col_offset, each.col_offset, f"{wrapper}("))
        edits.append((each.end_lineno, each.end_col_offset, each.end_col_offset, ")"))
    return _edited(source, edits)


def with_renamed_functions(source):
    """All but `main`, methods, and kernels, whose names a fault plan may use."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    kept = {"main", "check"} | {node.arg for node in nodes if isinstance(node, ast.arg)}
    kept |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    old = [
        node.name
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and not node.decorator_list
        and node.name not in kept
        and not node.name.startswith("__")
    ]
    new = {name: f"{NAMES[number % len(NAMES)]}_{number}" for number, name in enumerate(old)}
    edits = []
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in new:
            edits.append((node.lineno, node.col_offset, node.end_col_offset, new[node.id]))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in new:
            start = node.col_offset + len("def " if type(node) is ast.FunctionDef else "async def ")
            edits.append((node.lineno, start, start + len(node.name), new[node.name]))
    return _edited(source, edits)
