"""Small wrong versions of a module's functions, and putting one in place in a running process.

The wording of messages and of the log is left alone, and so is whatever runs at import.
"""

import ast
import gc
import types
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_COMPARISONS = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}
_ARITHMETIC = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult}
_NAMES = {"min": "max", "max": "min", "any": "all", "all": "any", "reversed": "iter"}
_SEVERITIES = {"error": "warning", "warning": "error"}
_WORDS = {"fix", "how", "label", "means", "message", "reason", "said", "what", "when", "why"}


@dataclass(frozen=True)
class Mutant:
    name: str
    """Holds no line number, so that it outlives edits elsewhere in the file."""
    path: Path
    line: int
    lines: range
    """A test can notice it only by running one of these."""
    function: tuple[str, int]
    """The code object's qualified name and first line."""
    span: tuple[int, int, int, int]
    text: str

    def code(self):
        first, start, last, end = self.span
        lines = self.path.read_bytes().splitlines(keepends=True)
        lines[first - 1 : last] = [
            lines[first - 1][:start],
            self.text.encode(),
            lines[last - 1][end:],
        ]
        codes = [compile(b"".join(lines), str(self.path), "exec")]
        for code in codes:
            if (code.co_qualname, code.co_firstlineno) == self.function:
                return code
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        raise LookupError(self.name)


def live_functions():
    """Every function, by its file and `Mutant.function`. Swapping its code reaches every alias."""
    found = {}
    gc.unfreeze()  # frozen objects aren't listed
    for each in gc.get_objects():
        if type(each) is types.FunctionType:
            code = each.__code__
            found[code.co_filename, (code.co_qualname, code.co_firstlineno)] = each
    return found


def mutants_of(path):
    seen = Counter()
    for qualname, function in _functions(ast.parse(path.read_bytes()), ""):
        first_line = min(each.lineno for each in (function, *function.decorator_list))
        for node, statement in _nodes(function.body, None):
            for text in _changes(node):
                old = ast.unparse(node).partition("\n")[0]
                if text == "pass" and _only_crashes(function, old):
                    continue
                name = f"{path.parent.name}/{path.name} {qualname}: {old} => {text}"
                seen[name] += 1
                name += f" #{seen[name]}" * (seen[name] > 1)
                body = getattr(statement, "body", None)
                stop = body[0].lineno if body else statement.end_lineno + 1
                span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
                yield Mutant(
                    name,
                    path,
                    node.lineno,
                    range(statement.lineno, max(stop, statement.lineno + 1)),
                    (qualname, first_line),
                    span,
                    text if node is statement else f"({text})",
                )


def _only_crashes(function, deleted):
    return "super()" in deleted or (function.name == "__init__" and deleted.startswith("self."))


def _functions(parent, prefix):
    for node in parent.body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef) and getattr(node.returns, "id", None) != "str":
            yield prefix + node.name, node


def _nodes(nodes, statement):
    for node in nodes:
        if _is_wording(node) or isinstance(node, ast.Assert | ast.arguments):
            continue
        within = node if isinstance(node, ast.stmt) else statement
        yield node, within
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.If | ast.IfExp):
            node.test.is_condition = True
        elif isinstance(node, ast.AnnAssign):
            children.remove(node.annotation)
        yield from _nodes(children, within)


def _is_wording(node):
    match node:
        case ast.JoinedStr() | ast.Expr(ast.Constant()):
            return True
        case ast.Expr(ast.Call(ast.Attribute(attr="detail" | "note"))):
            return True
        case ast.Constant(str(text)):
            return " " in text
        case ast.Assign([target]) | ast.AugAssign(target):
            names = target.elts if isinstance(target, ast.Tuple) else [target]
            return all(getattr(name, "id", None) in _WORDS for name in names)
        case ast.If(body=body, orelse=orelse):
            return all(map(_is_wording, body + orelse))
        case ast.IfExp(body=body, orelse=orelse):
            return _is_wording(body) or _is_wording(orelse)
    return False


def _binds(node):
    return any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))


def _changes(node):
    """The texts that may stand in the node's place."""
    if getattr(node, "is_condition", False):
        text, binds = ast.unparse(node), _binds(node)
        yield from (f"({text}) and False", f"({text}) or True") if binds else ("False", "True")
    match node:
        case ast.Compare(left, ops, comparators):
            for index, op in enumerate(ops):
                changed = [*ops[:index], _COMPARISONS[type(op)](), *ops[index + 1 :]]
                # Forcing a condition each way already says more than negating it.
                is_bound = isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
                if is_bound or not getattr(node, "is_condition", False):
                    yield ast.unparse(ast.Compare(left, changed, comparators))
        case ast.BoolOp(op, values):
            for index, value in enumerate(values):
                if not _binds(value):
                    yield ast.unparse(ast.BoolOp(op, values[:index] + values[index + 1 :]))
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            yield ast.unparse(ast.BinOp(left, _ARITHMETIC[type(op)](), right))
        case ast.Constant(bool(value)):
            yield str(not value)
        case ast.Constant(str(value)) if value in _SEVERITIES:
            yield repr(_SEVERITIES[value])
        case ast.Name(name, ast.Load()) if name in _NAMES:
            yield _NAMES[name]
        case ast.Attribute(ast.Name("Code"), name):
            yield "Code.RT_INTERNAL_ERROR" if "INTERNAL" not in name else "Code.INVALID_PARAM"
        case ast.Expr() | ast.AugAssign() | ast.Delete() | ast.Break() | ast.Continue():
            yield "yield from ()" if isinstance(getattr(node, "value", 0), ast.Yield) else "pass"
        case ast.Assign([ast.Attribute() | ast.Subscript()]):
            yield "pass"
