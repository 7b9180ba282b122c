"""No name or syntax in a file turns a script into a scenario, or a failure into a pass."""

import sys
from pathlib import Path

import pytest

import npusim
from npusim.support.bad_input import BadInput
from tests.cli.conftest import _own_folder, finish, spawn  # noqa: F401
from tests.pyacl.test_scripts import kinds, write

# Each file's work frees a buffer twice, so a run that does the work has that finding.
DEVICE = """
import acl
def work():
    acl.init(), acl.rt.set_device(0)
    pointer, _ = acl.rt.malloc(64, 0)
    acl.rt.free(pointer), acl.rt.free(pointer)
    acl.rt.reset_device(0)
"""
BODY = "rt.set_device(0); buffer = rt.malloc(64); rt.free(buffer); rt.free(buffer)"

SCRIPTS = {
    "a command that a decorator registers": """
        import device
        commands = []
        @commands.append
        def main(): device.work()
        if __name__ == "__main__": commands[0]()
    """,
    "a main that is found by its name": """
        def main():
            import device; device.work()
        globals()["main"]()
    """,
    "a decorated main that imports late": """
        commands = []
        @commands.append
        def main():
            import device; device.work()
        if __name__ == "__main__": commands[0]()
    """,
    "a coroutine that takes rt": """
        import asyncio, device
        async def step(rt): device.work()
        asyncio.run(step(device.acl.rt))
    """,
    "a main that takes rt": """
        import asyncio, device
        async def main(rt): device.work()
        if __name__ == "__main__": asyncio.run(main(device.acl.rt))
    """,
    "an import by name, beside npusim": "import npusim\n__import__('device').work()",
    "an imported main": "import npusim\nfrom device import work as main\nmain()",
    "nothing but an import": "import runs_on_import",
    "an import whose failure is caught": """
        import asyncio, guarded
        async def main(rt): guarded.device.work()
        asyncio.run(main(1))
    """,
    "a long chain of modules": "import chain0",
}

SCENARIOS = {
    "with acl for its types": f"""
        import typing
        if typing.TYPE_CHECKING: import acl
        async def main(runtime):
            rt = runtime; {BODY}
    """,
    "with a helper that can do without acl": f"import guarded\nasync def main(rt): {BODY}",
    "made by a function": "import helper\nmain = helper.make()",
    "from a star import": "from helper import *",
    "that names its main": f"async def main(rt): {BODY}\nmain.tags = []",
}


@pytest.fixture(autouse=True)
def modules():
    write("device.py", DEVICE)
    write("runs_on_import.py", "import device\ndevice.work()")
    write("guarded.py", "try: import device\nexcept ImportError: device = None")
    write("helper.py", f"async def main(rt): {BODY}\ndef make(): return main")
    write("chain0.py", "".join(f"import chain{n}\n" for n in range(1, 250)))
    for number in range(1, 250):
        write(f"chain{number}.py", "import runs_on_import" * (number == 249))
    yield
    for name, module in list(sys.modules.items()):
        if Path(getattr(module, "__file__", None) or "/").parent == Path.cwd():
            del sys.modules[name]


@pytest.mark.parametrize("name", [*SCRIPTS, *SCENARIOS])
def test_its_work_is_run_and_checked(name):
    assert "double_free" in kinds(npusim.run(write("app.py", (SCRIPTS | SCENARIOS)[name])))


@pytest.mark.parametrize("function", [npusim.run, npusim.explore, npusim.sweep])
@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (f"import acl\nasync def main(rt): {BODY}", "must not import `acl`"),
        (f"import device\nasync def main(rt): {BODY}", "must not import `acl`"),
        (f"import json\nLIMIT = 1\nasync def mian(rt): {BODY}", "should `mian` be called `main`"),
        ("import helper\nprint('hello')", "no `import acl`"),
    ],
)
def test_a_file_of_which_nothing_would_be_checked_is_refused(function, source, advice):
    with pytest.raises(BadInput, match=advice):
        function(write("app.py", source))


def test_a_file_that_makes_runs_of_its_own_is_refused_and_not_blamed():
    write("app.py", "import npusim\nasync def steps(rt): pass\nnpusim.run(steps)")
    result = finish(spawn("run", "-q", "app.py"))
    assert result.status == 2 and "no `async def main(rt)`" in result.err


def test_a_script_runs_once_even_after_a_wrong_guess(capsys):
    write("banner.py", "import sys\nprint('banner', 'acl' in sys.modules)")
    body = "import device, banner\nasync def main(rt): pass\nprint('once')\ndevice.work()"
    npusim.run(write("app.py", body))
    assert capsys.readouterr().out == "banner True\nonce\n"


@pytest.mark.parametrize(
    "handler",
    [
        "ImportError: raise",
        "ImportError: sys.exit(1)",
        "ShopException: pass",
        "Exception: import os",
    ],
)
def test_a_relative_import_works_whatever_handles_its_failure(handler, capsys):
    write("shop/__init__.py", "")
    write("shop/core.py", "NAME = 'core'")
    body = f"""
        import acl, sys
        class ShopException(Exception): pass
        try: from . import core
        except {handler}
        print(core.NAME)
    """
    assert npusim.run(write("shop/cli.py", body)).ok
    assert capsys.readouterr().out == "core\n"
