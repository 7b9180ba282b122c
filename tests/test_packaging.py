"""A wheel carries all that the command needs, and works far from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent

# What an installer's script does, and a check that the checkout isn't what was imported.
LAUNCHER = """
import sys
from importlib.metadata import Distribution
import npusim
site = sys.argv.pop(1)
assert npusim.__file__.startswith(site), npusim.__file__
(wheel,) = Distribution.discover(name="npusim", path=[site])
sys.exit(wheel.entry_points["npusim"].load()())
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("hatchling", reason="it builds the wheel")
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", str(folder)]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def installed(site, *args):
    return subprocess.run(
        [sys.executable, "-c", LAUNCHER, str(site), *args],
        cwd=site.parent,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )


def test_a_built_in_scenario_runs(site):
    result = installed(site, "run", "stop-on-failure")
    assert result.returncode == 0, result.stderr
    assert "507035" in result.stdout


def test_a_built_in_plan_fires(site):
    result = installed(site, "run", "stop-on-failure", "--faults", "call_error")
    assert result.returncode == 1
    assert "FAULT call_error strikes `aclrtMalloc`" in result.stderr
    assert str(site / "npusim" / "bundled" / "scenarios") in result.stderr


def test_the_data_files_are_there(site):
    assert "sticky" in installed(site, "explain", "507035").stdout
    assert (site / "npusim" / "py.typed").is_file()
