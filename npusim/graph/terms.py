"""The language of rules: nested calls of operators, in Python's syntax. It is never evaluated."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from npusim.ops.declaration import BadArgument, Declaration, Parameter
from npusim.ops.library.unary import ACTIVATIONS, FUNCTIONS
from npusim.ops.problem import read_setting
from npusim.support.bad_input import BadInput, quoted, unknown

MAX_LENGTH = 2_000
MAX_CALLS = 48
MAX_OPTIONAL = 16

_NORMS = ("layer_norm", "rms_norm", "add_layer_norm", "layer_norm_act_add", "rms_norm_act_add")
_MATMULS = ("matmul", "mm", "batch_matmul")
FAMILIES = {
    "activation": ACTIVATIONS,
    "elementwise": (*FUNCTIONS, "adds", "muls", "cast"),
    "arithmetic": ("add", "sub", "mul", "div"),
    "norm": _NORMS,
    "product": (*_MATMULS, "linear", "attention", "rms_norm_swi_glu_matmul", "convolution"),
}
"""A family matches any of its members, and its name then stands for that member's."""

HELPERS = {"reshaped": 2, "transposed": 2, "swapped": 1, "narrowed": 1, "narrowed_if_fed": 1}
"""What is no operator, with its number of arguments. Patterns have only `reshaped`."""

_WITHOUT_EFFECT = ("cube_math_type",)


@attrs.frozen
class Variable:
    name: str


@attrs.frozen
class Literal:
    value: Any


@attrs.frozen(eq=False)
class Operation:
    name: str
    arguments: Mapping[Declaration, Mapping[str, Term]]
    """For each operator that it may be. A parameter that is not here is free."""
    is_optional: bool = False

    @property
    def first(self) -> Term | None:
        return next(iter(next(iter(self.arguments.values())).values()), None)


@attrs.frozen
class Helper:
    name: str
    arguments: tuple[Term, ...]


Term: TypeAlias = Variable | Literal | Operation | Helper


def parameters_of(declaration: Declaration) -> list[Parameter]:
    return [parameter for parameter in declaration.parameters if parameter.role != "out"]


def default_of(declaration: Declaration, name: str) -> Any:
    return declaration.signature.parameters[name].default


def within(term: Term) -> Iterator[Term]:
    yield term
    if isinstance(term, Operation):
        for argument in next(iter(term.arguments.values())).values():
            yield from within(argument)
    elif isinstance(term, Helper):
        for argument in term.arguments:
            yield from within(argument)


def parse(text: object, operators: Mapping[str, Declaration], is_pattern: bool) -> Term:
    if not isinstance(text, str):
        raise BadInput(f'it must be text such as "relu(add(a, b))", not {quoted(text)}')
    if len(text) > MAX_LENGTH or text.count("(") > MAX_CALLS or text.count("maybe") > MAX_OPTIONAL:
        raise BadInput(
            f"it is over the limits of {MAX_LENGTH:,} characters, {MAX_CALLS} brackets "
            f"and {MAX_OPTIONAL} `maybe`"
        )
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"{getattr(error, 'msg', error)}, in {quoted(text)}") from None
    return _Parser(operators, is_pattern).term(tree)


@attrs.frozen
class _Parser:
    operators: Mapping[str, Declaration]
    is_pattern: bool

    def term(self, tree: ast.expr) -> Term:
        if isinstance(tree, ast.Name):
            return Variable(tree.id)
        if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
            try:
                return Literal(ast.literal_eval(tree))
            except (ValueError, TypeError, RecursionError):
                raise BadInput(
                    f"column {tree.col_offset + 1} begins no call of an operator, name or literal"
                ) from None
        name = tree.func.id
        given = [self.term(argument) for argument in tree.args]
        named = {str(keyword.arg): self.term(keyword.value) for keyword in tree.keywords}
        if name == "maybe" and self.is_pattern:
            inner = given[0] if len(given) == 1 and not named else None
            if not isinstance(inner, Operation) or isinstance(inner.first, Literal | None):
                raise BadInput("`maybe` takes one call of an operator on a tensor")
            return attrs.evolve(inner, is_optional=True)
        if name in HELPERS and (name == "reshaped" or not self.is_pattern):
            if named or len(given) != HELPERS[name] or isinstance(given[0], Literal):
                raise BadInput(f"`{name}` takes a tensor" + " and a tuple" * (HELPERS[name] - 1))
            return Helper(name, tuple(given))
        return Operation(name, {each: self._bind(each, given, named) for each in self._all(name)})

    def _all(self, name: str) -> list[Declaration]:
        if name in FAMILIES:
            return [self.operators[member] for member in FAMILIES[name]]
        if name not in self.operators:
            raise BadInput(
                unknown("operator", name, [*self.operators, *FAMILIES])
                + " (list your own in `operators=`)"
            )
        names = _MATMULS if name == "matmul" and self.is_pattern else (name,)
        return [self.operators[each] for each in names]

    def _bind(
        self, declaration: Declaration, given: list[Term], named: dict[str, Term]
    ) -> dict[str, Term]:
        parameters = {parameter.name: parameter for parameter in parameters_of(declaration)}
        is_open = given[-1:] == [Literal(...)]
        given, operator = given[: len(given) - is_open], f"`{declaration.name}`"
        if len(given) > len(parameters):
            raise BadInput(f"{operator} takes only {', '.join(parameters)}; leave its outputs out")
        terms = dict(zip(parameters, given, strict=False))
        for name, term in named.items():
            if name not in parameters:
                raise BadInput(f"{operator} has an {unknown('parameter', name, parameters)}")
            if name in terms:
                raise BadInput(f"`{name}` of {operator} is given twice")
            terms[name] = term
        for name in parameters:
            if name not in terms and not is_open and name not in _WITHOUT_EFFECT:
                if (default := default_of(declaration, name)) is inspect.Parameter.empty:
                    raise BadInput(f"`{name}` of {operator} is missing")
                terms[name] = Literal(default)
        return {
            name: _checked(operator, parameter, terms[name])
            for name, parameter in parameters.items()
            if name in terms
        }


def _checked(operator: str, parameter: Parameter, term: Term) -> Term:
    is_literal, is_tensor = isinstance(term, Literal), parameter.role == "in"
    if isinstance(term, Variable) or (term == Literal(None) and parameter.is_optional):
        return term
    if is_literal == is_tensor:
        what = "a tensor: a name or a call" if is_tensor else "no tensor: a name or a literal"
        raise BadInput(f"`{parameter.name}` of {operator} is {what}")
    try:
        return Literal(read_setting(parameter, term.value)) if isinstance(term, Literal) else term
    except BadArgument as error:
        raise BadInput(f"in {operator}, {error}") from None
