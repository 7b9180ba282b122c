"""Runs the real command: in this process where that will do, since a new one is slow."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from npusim.cli import main

COMMAND = [sys.executable, "-m", "npusim"]

PRELUDE = """\
import npusim

@npusim.kernel(duration=1e-6)
def work():
    pass

async def main(rt, *args):
    rt.set_device(0)
    stream = rt.create_stream(name="compute")
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


def scenario(body, name="program.py"):
    """Write a scenario whose `main` has a device and a stream. The body starts at line 10."""
    Path(name).write_text(PRELUDE + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n")
    return name


def read_log(name="log.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def spawn(*args, env=None, **streams):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen([*COMMAND, *args], env=os.environ | (env or {}), text=True, **pipes)


def finish(process):
    with process:
        try:
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    return Result(process.returncode, out, err)


def watch_on_a_terminal(*args):
    """The exit status, and all that a terminal on stderr was sent."""
    ours, theirs = os.openpty()
    process = spawn(*args, stderr=theirs, env={"TERM": "xterm", "NO_COLOR": "1"})
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen:
        try:
            while chunk := screen.read(4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
    return finish(process).status, shown.decode()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv.copy())
    monkeypatch.setattr(sys, "path", sys.path.copy())
    colours = "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS", "LINES"
    for name in (*colours, "PYTHONUNBUFFERED", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def npusim(capsys):
    def command(*args):
        status = main([str(arg) for arg in args])
        return Result(status, *capsys.readouterr())

    return command
