"""Runs the benchmarks that are named on the command line, or all of them."""

import importlib
import platform
import sys

BENCHMARKS = ("throughput", "sweep_cost", "exploring", "finding", "scale", "operators")

if __name__ == "__main__":
    print(f"{platform.python_implementation()} {platform.python_version()}, {platform.machine()}")
    for name in sys.argv[1:] or BENCHMARKS:
        for figure in importlib.import_module(f"tests.benchmarks.{name}").figures():
            print(figure, flush=True)
