"""The grader's kernels: the lesson's own, put in place of whatever the learner's file has.

They can also add a secret offset to what they write, but only on the device. A result that lacks
it was worked out somewhere else.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.learn.source import compiled, executed
from npusim.runtime.kernel import Kernel
from npusim.runtime.region import Array


class Kernels:
    """An exercise's kernel takes its inputs, and then one output of the same shape."""

    def __init__(self, exercise: str, offset: int = 0) -> None:
        module = executed(compiled(exercise, "<the lesson's exercise>"))
        self.by_name = {name: it for name, it in module.items() if isinstance(it, Kernel)}
        self._definitions = _definitions(exercise)
        self._offset = offset
        self.computed: list[Array] = []
        """The first input of each kernel that has finished on the device, in the latest run."""

    def changed_in(self, source: str) -> list[str]:
        """Comments, docstrings and layout don't count."""
        theirs = _definitions(source)
        return [name for name in self.by_name if theirs.get(name) != self._definitions[name]]

    def install(self, module: dict[str, Any], on_device: Callable[[], bool]) -> None:
        """In place, since the module may already have put its kernels in lists or defaults."""
        self.computed = []
        for name, ours in self.by_name.items():
            if isinstance(theirs := module.get(name), Kernel):
                vars(theirs).update(vars(ours), function=self._watched(ours, on_device))

    def __call__(self, name: str, *inputs: Array) -> Array:
        """What that kernel gives on the device."""
        output = np.empty_like(inputs[0])
        self.by_name[name](*inputs, output)
        return output + self._offset

    def _watched(self, kernel: Kernel, on_device: Callable[[], bool]) -> Callable[..., None]:
        def function(*arrays: Array) -> None:
            kernel.function(*arrays)
            if on_device():
                self.computed.append(arrays[0].copy())
                arrays[-1][...] += self._offset

        return function


def _definitions(source: str) -> dict[str, str]:
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    for function in functions:
        function.returns = None
        if ast.get_docstring(function) is not None:
            del function.body[0]
    return {function.name: ast.dump(function) for function in functions}
