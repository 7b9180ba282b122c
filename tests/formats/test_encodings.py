"""Python files are decoded as Python does. Data files are UTF-8, or what their mark says."""

import codecs
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import _own_folder, npusim  # noqa: F401

PRINT = "print(ascii('矩阵'))"
TEXTS = {
    "utf-8": PRINT.encode(),
    "a mark": PRINT.encode("utf-8-sig"),
    "gbk, declared": f"# -*- coding: gbk -*-\r\n{PRINT}".encode("gbk"),
    "gbk, on the second line": f"#!/usr/bin/python\n# coding=gb18030\n{PRINT}".encode("gbk"),
    "latin-1, declared": b"# coding: latin-1\nprint(ascii('\xe9\x80'))",
    "gbk, undeclared": PRINT.encode("gbk"),
    "gbk, undeclared and far down": ("\n" * 9 + PRINT).encode("gbk"),
    "an unknown encoding": b"# coding: klingon\nprint(1)",
    "no text encoding": b"# coding: hex\nprint(1)",
    "a mark against the declaration": codecs.BOM_UTF8 + b"# coding: gbk\nprint(1)",
    "utf-16": PRINT.encode("utf-16"),
}


@pytest.mark.parametrize("ending", [b"import acl", b"async def main(rt): pass"])
@pytest.mark.parametrize("name", TEXTS)
def test_a_python_file_means_what_it_does_to_python(npusim, name, ending):  # noqa: F811
    Path("plain.py").write_bytes(TEXTS[name] + b"\n")
    Path("app.py").write_bytes(TEXTS[name] + b"\n" + ending)
    python = subprocess.run([sys.executable, "-S", "plain.py"], capture_output=True, text=True)
    result = npusim("run", "-q", "app.py")
    assert (result.status, result.out) == (2 if python.returncode else 0, python.stdout)
    if python.returncode:
        assert result.err.startswith("error: app.py: ") and "UTF-8" in result.err


SCENARIO = """
import npusim
@npusim.kernel
def 矩阵(): pass
async def main(rt):
    rt.set_device(0)
    rt.default_stream.launch(矩阵)
    await rt.synchronize_device()
"""
PLAN = '[[fault]]\nkind = "trap"\nkernel = "矩阵"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_plan_in_unicode_fires(npusim, encoding):  # noqa: F811
    Path("app.py").write_text(SCENARIO, encoding="utf-8")
    Path("plan.toml").write_text(PLAN, encoding=encoding)
    assert "1 fault fired" in npusim("run", "app.py", "--faults", "plan.toml").err


@pytest.mark.parametrize("flag", ["--faults", "--profile"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (PLAN.encode("gbk"), "line 3 is not valid UTF-8"),
        ("\n# Café\n".encode("cp1252"), "line 2 is not valid UTF-8"),
        (PLAN.encode("utf-16") + b"x", "line 4 is not valid UTF-16"),
    ],
)
def test_any_other_data_file_is_refused_with_its_line(npusim, flag, data, cause):  # noqa: F811
    Path("file.toml").write_bytes(data)
    result = npusim("run", "stop-on-failure", flag, "file.toml")
    assert result.status == 2 and f"file.toml: {cause}" in result.err
