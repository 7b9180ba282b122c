"""What the exhaustive search makes of a kernel depends on what its code reaches, not on names."""

import functools
import types

import numpy as np
import pytest

import npusim

NAMES = ["scale", "open", "print", "random", "input", "load", "sum"]


def define(source, **given):
    names = {"__name__": "kernels", "np": np, "npusim": npusim, "functools": functools, **given}
    exec(compile(source, "kernels.py", "exec"), names)
    return names


def module_of(source):
    module = types.ModuleType("helpers")
    module.__file__ = "helpers.py"
    exec(compile(source, "helpers.py", "exec"), vars(module))
    return module


def orderings(names):
    """Of two launches on streams and buffers of their own."""

    async def main(rt):
        rt.set_device(0)
        # Set up first: each call after a launch would multiply the orderings.
        places = [(rt.create_stream(), await rt.to_device([1])) for _ in range(2)]
        for stream, x in places:
            stream.launch(npusim.kernel(names["work"]), x)
        await rt.synchronize_device()

    report = npusim.explore(main, strategy="exhaustive", suppress="leak")
    assert (report.complete, report.findings) == (True, [])
    return report.orderings


WORK = "def work(x: npusim.InOut):\n    "
PURE = {
    "in place": WORK + "x[:] = 2 * x",
    "a helper": "def NAME(x): return 2 * x\n" + WORK + "x[:] = NAME(x)",
    "a helper of another module": WORK + "x[:] = helpers.NAME(x)",
    "a partial": "NAME = functools.partial(np.multiply, 2)\n" + WORK + "x[:] = NAME(x)",
    "an inner function": WORK + "NAME = 2\n    x[:] = (lambda: NAME * x)()",
    "an import from NumPy": "from numpy import cumsum as NAME\n" + WORK + "x[:] = NAME(x)",
    "a global that only shares a method's name": "NAME = []\n" + WORK + "x[:] = x.sum()",
}
SHARING = {
    "a list": "NAME = []\n" + WORK + "NAME.append(1)",
    "a bound method": "NAME = [].append\n" + WORK + "NAME(1)",
    "a function's attribute": "def NAME(): pass\nNAME.log = []\n" + WORK + "NAME.log.append(1)",
    "a list of another module": WORK + "helpers.log.append(1)",
    "a module as an argument": "def NAME(m): m.log.append(1)\n" + WORK + "NAME(helpers)",
    "another name for print": "NAME = print\n" + WORK + "NAME(end='')",
    "random numbers": "NAME = np\n" + WORK + "NAME.random.random()",
    "a wrapper named as NumPy's": (
        "log = []\n@functools.wraps(np.sum)\ndef NAME(): log.append(1)\n" + WORK + "NAME()"
    ),
    "a counter that it closes over": (
        "def make():\n    NAME = 0\n"
        "    def work(x: npusim.InOut):\n        nonlocal NAME\n        NAME += 1\n"
        "    return work\nwork = make()"
    ),
}


@pytest.mark.parametrize("case", PURE | SHARING)
def test_only_kernels_that_share_an_object_are_run_in_both_orders(case):
    counts = set()
    for name in NAMES:
        helpers = module_of(f"log = []\ndef {name}(x): return 2 * x")
        counts.add(orderings(define((PURE | SHARING)[case].replace("NAME", name), helpers=helpers)))
    (count,) = counts
    assert (count == 1) == (case in PURE)
