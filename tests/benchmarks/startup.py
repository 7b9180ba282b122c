"""How long the command takes to start, against importing the libraries that it is built on."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import Figure, best_times, cached_bytecode, with_children

NPUSIM = str(Path(sys.executable).with_name("npusim"))


def figures():
    with tempfile.TemporaryDirectory() as cache:

        def command(*words):
            env = cached_bytecode(cache)
            return lambda: subprocess.run(words, env=env, capture_output=True, check=True)

        libraries, run, usage = best_times(
            command(sys.executable, "-c", "import trio, numpy, structlog"),
            command(NPUSIM, "run", "stop-on-failure"),
            command(NPUSIM, "--help"),
            rounds=12,
            clock=with_children,
        )
    for what, time, limit in (("run of a small scenario", run, 1.5), ("--help", usage, 0.5)):
        detail = f"{time * 1e3:.0f} ms against {libraries * 1e3:.0f} ms"
        what = f"npusim {what}: against importing trio, NumPy and structlog"
        yield Figure(what, time / libraries, detail, at_most=limit)
