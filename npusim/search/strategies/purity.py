"""Whether a kernel touches the program's Python objects, read from its bytecode."""

from __future__ import annotations

import dis
import functools
import types

import attrs
import numpy as np

from npusim.runtime.kernel import Kernel
from npusim.runtime.launch import Launch

_CONSTANTS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, np.ufunc)
_IMPURE = {"print", "open", "input", "globals", "eval", "exec", "setattr", "random"}
_STORES = {dis.opmap[op] for op in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "IMPORT_NAME")}
_UNSET = object()


@attrs.define
class Variable:
    """A global of a kernel's, or a variable that it closes over."""

    name: str
    home: types.CellType | dict[str, object]

    def get(self) -> object:
        if isinstance(self.home, dict):
            return self.home.get(self.name, _UNSET)
        try:
            return self.home.cell_contents
        except ValueError:
            return _UNSET


def python_of(task: Launch) -> tuple[bool, list[Variable]]:
    """Does the kernel see only buffers and constants (no list to log to)? And by which names?"""
    kernel, buffers = task.kernel, {position for position, _, _ in task.binding.buffers}
    values = [arg for position, arg in enumerate(task.args) if position not in buffers]
    values += [kernel.function, kernel._duration_of, kernel.spin_until]
    variables: list[Variable] = []
    functions: set[types.FunctionType] = set()
    for value in values:  # grows as it is read
        if isinstance(value, tuple | frozenset):
            values += value
        elif isinstance(value, Kernel):
            values.append(value.function)
        elif not isinstance(value, types.FunctionType):
            if not _is_constant(value):
                return False, []
        elif value not in functions:
            functions.add(value)
            if (names := _names_if_pure(value.__code__)) is None:
                return False, []
            used = list(map(Variable, value.__code__.co_freevars, value.__closure__ or ()))
            used += [Variable(n, value.__globals__) for n in names if n in value.__globals__]
            variables += used
            values += [variable.get() for variable in used]
            values += [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
    return True, variables


def _is_constant(value: object) -> bool:
    if isinstance(value, type):
        return value.__module__.startswith(("builtins", "numpy", "npusim"))
    if isinstance(value, types.ModuleType):
        return value.__name__ in ("numpy", "math", "npusim")
    return isinstance(value, _CONSTANTS)


@functools.lru_cache(maxsize=1024)
def _names_if_pure(function: types.CodeType) -> frozenset[str] | None:
    names, codes = set[str](), [function]
    for code in codes:  # grows as it is read
        names.update(code.co_names)
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        if _STORES.intersection(code.co_code[::2]):
            return None
    return None if names & _IMPURE else frozenset(names)
