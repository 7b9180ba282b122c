"""Output files are whole or absent, destroy nothing, and survive pipes, disks and signals."""

import json
import os
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from npusim.support.atomic import Output
from tests.cli.conftest import finish, read_log, scenario, spawn

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.mark.parametrize("victim", ["program.py", "plan.toml", "chip.toml", "data", "link", "b.py"])
def test_an_input_is_never_overwritten(npusim, victim):
    Path("plan.toml").write_text("[[fault]]\nkind = 'trap'")
    for name in ("chip.toml", "data", "b.py"):
        Path(name).write_text("version = 1")
    Path("link").symlink_to("plan.toml")
    args = scenario("pass"), "--faults", "plan.toml", "--profile", "chip.toml"
    before = Path(victim).read_text()
    result = npusim("run", *args, "--log", victim, "--", "data")
    assert result.status == 2
    assert "would overwrite an input" in result.err
    assert Path(victim).read_text() == before


def test_paths_hold_when_the_program_changes_folder(npusim):
    Path("a/b").mkdir(parents=True)
    Path("plan.toml").write_text("[[fault]]\nkind = 'trap'")
    Path("chip.toml").write_text("base = '950'")
    Path("program.py").write_text("import os\nos.chdir('a')\nasync def main(rt): os.chdir('b')")
    home = Path.cwd()
    inputs = "--faults", "plan.toml", "--profile", "chip.toml"
    assert npusim("run", "program.py", *inputs, "--log", "log.jsonl").status == 0
    assert read_log(home / "log.jsonl")[-1]["event"] == "end"


def test_the_old_file_stays_until_the_new_one_is_whole(npusim):
    Path("log.jsonl").write_text("old")
    result = npusim(
        "run", scenario("with open('log.jsonl') as old: print(old.read())"), "--log", "log.jsonl"
    )
    assert result.out == "old\n"
    assert read_log()[-1]["event"] == "end"
    assert sorted(os.listdir()) == ["log.jsonl", "program.py"]


def test_an_abandoned_output_leaves_no_trace():
    with pytest.raises(RuntimeError), Output("out").open() as file:
        file.write("half")
        raise RuntimeError
    assert os.listdir() == []


def test_links_are_followed_and_permissions_kept(npusim):
    Path("real").touch()
    Path("real").chmod(0o640)
    Path("log.jsonl").symlink_to("real")
    npusim("run", scenario("pass"), "--log", "log.jsonl", "--report", "new.json")
    assert Path("log.jsonl").is_symlink()
    assert read_log("real")[-1]["event"] == "end"
    assert stat.S_IMODE(os.stat("real").st_mode) == 0o640
    assert os.stat("new.json").st_mode == os.stat("program.py").st_mode


def test_a_fifo_is_written_through(npusim):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        log = pool.submit(read_log, "pipe")
        npusim("run", scenario("pass"), "--log", "pipe")
    assert log.result()[-1]["event"] == "end"
    assert Path("pipe").is_fifo()


def test_two_outputs_may_share_a_device(npusim):
    assert npusim("run", scenario("pass"), "--log", os.devnull, "--report", os.devnull).status == 0


@needs_dev_full
def test_a_full_disk_is_our_error_and_not_the_programs(npusim):
    program = scenario("for _ in range(100): stream.launch(work)\nprint('done')")
    result = npusim("run", program, "--quiet", "--log", "/dev/full")
    assert (result.status, result.out) == (2, "done\n")
    assert result.err.endswith("error: can't write /dev/full: No space left on device\n")


@needs_dev_full
def test_a_full_standard_output():
    with open("/dev/full", "w") as full:
        result = finish(spawn("run", scenario("print('x' * 100_000)"), "--quiet", stdout=full))
    assert result.status == 2
    assert result.err.endswith("can't write the standard output: No space left on device\n")
    assert "Traceback" not in result.err


def test_a_closed_pipe_does_not_change_the_run():
    reader, writer = os.pipe()
    os.close(reader)
    program = scenario("print('x' * 100_000)")
    process = spawn("run", program, "--log", "log.jsonl", stdout=writer, stderr=writer)
    os.close(writer)
    assert finish(process).status == 0
    assert read_log()[-1]["ok"]


def test_both_streams_and_a_report_stay_in_order_in_one_file():
    program = scenario("print('between')\nrt.malloc(8)")
    with open("all", "w") as file:
        args = "run", program, "--report", "/dev/stdout"
        finish(spawn(*args, stdout=file, stderr=subprocess.STDOUT))
    text = Path("all").read_text()
    places = [text.index(word) for word in ("CreateStream", "between", "Malloc", "npusim-report")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("number", "loop"),
    [
        (signal.SIGINT, "stream.launch(work); await stream.synchronize()"),
        (signal.SIGTERM, "stream.launch(work); await stream.synchronize()"),
        (signal.SIGINT, "import time; time.sleep(600)"),
    ],
)
def test_a_signal_leaves_a_whole_log(number, loop):
    program = scenario(f"print('ready', flush=True)\nwhile True: {loop}")
    args = "run", program, "--quiet", "--log", "log.jsonl", "--report", "report.json"
    # A test runner in the background may have inherited an ignored SIGINT.
    process = spawn(*args, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    result = finish(process)
    assert result.status == 128 + number
    assert result.err.splitlines()[-1].startswith("interrupted: ")
    assert "Traceback" not in result.err
    _, *records = read_log()
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert (records[-1]["event"], records[-1]["name"]) == ("end", "interrupted")
    assert json.loads(Path("report.json").read_text())["ok"] is False
    assert sorted(os.listdir()) == ["log.jsonl", "program.py", "report.json"]
