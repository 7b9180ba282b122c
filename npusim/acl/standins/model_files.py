"""The three sorts of file that can stand in for a compiled model: ONNX, TOML and Python."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from npusim.acl.standins.model import DEFAULT_DURATION, Model, parse_batch_sizes, parse_tensors
from npusim.acl.standins.networks import open_network
from npusim.acl.standins.python_file import PythonFile
from npusim.support.bad_input import BadInput, quoted
from npusim.support.reading import check_version, known_keys, read_toml
from npusim.support.units import parse_time

SHAPES_VERSION = 1

_KEYS = ("version", "onnx", "duration", "batch_sizes", "inputs", "outputs")


class ModelFile:
    """Checked when it is made."""

    def __init__(self, path: str, compiled: str) -> None:
        """`compiled` is the model that it stands in for."""
        self.path = path
        self._name = PurePath(compiled).stem
        self._folder = os.path.dirname(os.path.abspath(path))
        self._content: PythonFile | dict[str, Any]
        match PurePath(path).suffix.casefold():
            case ".py":
                self._content = PythonFile(path)
                self._choose(self._content.names)
                return
            case ".toml":
                self._content = read_toml(path)
            case ".onnx":
                self._content = {"onnx": os.path.basename(path)}
            case _:
                raise BadInput(f"{path}: a model's stand-in is an .onnx, .py or .toml file")
        self.open()

    def open(self) -> Model:
        """The model, for one run."""
        if isinstance(self._content, PythonFile):
            return self._choose(self._content.fresh_names())
        try:
            return self._from_table(known_keys(self._content, _KEYS))
        except BadInput as error:
            raise BadInput(f"{self.path}: {error}") from None

    def _choose(self, names: Mapping[str, Any]) -> Model:
        models = {each.name: each for each in names.values() if isinstance(each, Model)}
        if len(models) == 1:
            return next(iter(models.values()))
        if not models:
            raise BadInput(f"{self.path}: no function in it is declared with `@npusim.model`")
        if (wanted := self._name.replace("-", "_")) not in models:
            raise BadInput(
                f"{self.path}: it has several models ({', '.join(models)}), "
                f"so one must be called {quoted(wanted)}, after the compiled file"
            )
        return models[wanted]

    def _from_table(self, table: dict[str, Any]) -> Model:
        check_version(table.get("version", SHAPES_VERSION), SHAPES_VERSION)
        inputs = parse_tensors("inputs", table.get("inputs", {}))
        outputs = parse_tensors("outputs", table.get("outputs", {}))
        duration = parse_time("duration", table.get("duration", DEFAULT_DURATION))
        batch_sizes = parse_batch_sizes(table.get("batch_sizes", ()))
        if "onnx" not in table:
            return Model(self._name, inputs, outputs, duration, batch_sizes, None)
        if not isinstance(file := table["onnx"], str) or "\0" in file:
            raise BadInput(f"onnx must be a file's name, not {quoted(file)}")
        try:
            network = open_network(os.path.join(self._folder, file.strip()))
        except BadInput as error:
            raise BadInput(
                error if self.path.endswith(file) else f"{file[:200]}: {error}"
            ) from None
        return network.as_model(self._name, inputs, outputs, duration, batch_sizes)


def beside(compiled: str) -> str | None:
    """The stand-in that lies beside a compiled model, which itself need not exist."""
    candidates = f"{compiled}.toml", f"{os.path.splitext(compiled)[0]}.onnx"
    return next(filter(os.path.isfile, candidates), None)
