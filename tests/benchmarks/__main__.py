"""Runs the benchmarks that are named, or all of them, and can write their figures as JSON."""

import argparse
import importlib
import json
import pkgutil
import platform
from pathlib import Path

import attrs

BENCHMARKS = [
    module.name
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("__main__", "measure")
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    parser.add_argument("--json", type=Path, metavar="FILE")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; there are: {', '.join(BENCHMARKS)}")
    python = f"{platform.python_implementation()} {platform.python_version()}, {platform.machine()}"
    print(python)
    rows = []
    for name in given.names or BENCHMARKS:
        for figure in importlib.import_module(f"tests.benchmarks.{name}").figures():
            print(figure, flush=True)
            if attrs.has(type(figure)):  # the others are rows of a table
                rows.append({"benchmark": name, **attrs.asdict(figure), "met": figure.met})
            else:
                rows.append({"benchmark": name, "text": figure})
    if given.json:
        document = {"format": "npusim-benchmarks", "version": 1, "python": python, "figures": rows}
        given.json.write_text(json.dumps(document, indent=1) + "\n")
