"""`npusim explore`: its findings, commands, summary, report and exit status; and `--suppress`."""

import json
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.cli.conftest import finish, scenario, spawn, watch_on_a_terminal

CORRECT = "stream.launch(work)\nawait stream.destroy()"
HASTY = """
done = []
stream.host_func(done.append, 1)  # [b]\x1b[2J
await rt.sleep(50e-6)
called = bool(done)
await stream.destroy()
assert called
"""

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def commands(err):
    return [shlex.split(words) for words in re.findall(r"^  (?:replay: )?npusim (.*)", err, re.M)]


def report():
    return json.loads(Path("report.json").read_text())


def test_a_failure_has_its_story_and_a_command_that_replays(npusim):
    program = scenario("assert args == ('a b',); print('noise')" + HASTY)
    assert npusim("run", program, "--", "a b").status == 0
    result = npusim("explore", program, "--max-failures", 1, "--report", "report.json", "--", "a b")
    assert (result.status, result.out) == (1, "")
    assert re.search(
        r"are modelled\):\n    program.py:12 .*# \[b\]\\x1b\[2J  .* late by", result.err
    )
    assert re.search(
        r"failed: 1 error; \d+ schedules, 1 failed; bounded by .* failures", result.err
    )
    (command,) = commands(result.err)
    replayed = npusim(*command)
    assert "AssertionError" in replayed.err
    assert "replay_diverged" not in replayed.err
    document = report()
    (finding,) = document["findings"]
    assert [(step["file"], step["line"]) for step in finding["story"]] == [("program.py", 12)]
    assert finding["replay"] in command
    assert (document["ok"], document["stopped_by"]) == (False, "failures")
    assert document["first_failure"] == document["runs"]


def test_all_orderings_is_said_only_when_it_is_so(npusim):
    program = scenario(CORRECT)
    result = npusim("explore", program, "--strategy", "exhaustive", "--report", "report.json")
    assert result.status == 0
    assert re.fullmatch(r"ok: no findings; .*, 0 failed; all \d+ orderings? explored\n", result.err)
    assert (report()["complete"], report()["bounds"]) == (True, [])
    err = npusim("explore", program, "--strategy", "pct", "--schedules", 7).err
    assert err == "ok: no findings; 7 schedules, 0 failed; bounded by the limit on schedules\n"
    err = npusim("explore", program, "--for", "1ns").err
    assert err == "ok: no findings; 1 schedule, 0 failed; bounded by the limit on real time\n"


def test_the_command_needs_neither_the_plan_nor_the_options(npusim):
    plan = Path("plan.toml")
    plan.write_text("[[fault]]\nkind = 'trap'\nkernel = 'work'\nprobability = 0.05")
    program = scenario(
        "rt.set_device(2); rt.default_stream.launch(work)\nawait rt.synchronize_device()"
    )
    err = npusim("explore", program, "--faults", plan, "--devices", 3, "--seed", 4).err
    plan.unlink()
    assert "FAULT trap" in npusim(*commands(err)[0]).err


@pytest.mark.parametrize("command", ["run", "explore", "sweep"])
def test_suppress_hides_a_finding_there_and_in_the_replay(npusim, command):
    body = """
    await rt.read_now(rt.malloc(4))
    stream.launch(work)
    try: await stream.synchronize()
    except npusim.AclError: 1 / 0
    """
    program, more = scenario(body), {"explore": ["--schedules", 3], "sweep": ["--kinds", "trap"]}
    args = command, program, *more.get(command, [])
    if command != "sweep":
        assert "[uninitialized_read]" in npusim(*args, "--suppress", "uninitialized_read:11").err
    hide = "--suppress", "uninitialized_read:program.py:10", "--suppress", "leak:9"
    err = npusim(*args, *hide).err
    assert "[uninitialized_read]" not in err
    words = commands(err)[0]
    assert tuple(words[-4:]) == hide
    assert "[uninitialized_read]" not in npusim(*words).err
    assert "[uninitialized_read]" in npusim(*words[:-4]).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--strategy", "rendom"], "did you mean 'random'"),
        (["--for", "soon"], "--for"),
        (["--schedules", "0"], "--schedules must be at least 1"),
        (["--suppress", "rase"], "did you mean 'race'"),
        (["--report", "program.py"], "would overwrite an input"),
    ],
)
def test_bad_input(npusim, args, message):
    result = npusim("explore", scenario(CORRECT), *args)
    assert result.status == 2
    assert message in result.err


@posix
def test_a_terminal_shows_a_progress_bar():
    status, shown = watch_on_a_terminal("explore", scenario(CORRECT), "--schedules", "5")
    assert status == 0
    assert re.search(r"exploring .* 5/5 runs", shown)


@posix
@pytest.mark.parametrize("then", ["pass", "time.sleep(600)"])
def test_ctrl_c_gives_the_report_so_far(then):
    body = f"""
    import os, signal, time
    time.runs = getattr(time, "runs", 0) + 1
    if time.runs == 10:
        os.kill(os.getpid(), signal.SIGINT)
        {then}
    raise ValueError
    """
    args = "explore", scenario(body), "--for", "1h", "--max-failures", "999"
    # A test runner in the background may have inherited an ignored SIGINT.
    process = spawn(
        *args,
        *("--report", "report.json"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    result = finish(process)
    assert result.status == 130
    assert result.err.splitlines()[-1].startswith("interrupted: 1 error; ")
    assert "ValueError" in result.err
    assert (report()["interrupted"], report()["stopped_by"]) == (True, "interrupt")
    assert 1 <= report()["runs"] <= 10
