"""Bad input gets one clear message, exit status 2, and no run."""

from pathlib import Path

import pytest

from tests.cli.conftest import scenario


def assert_refused(result, *phrases):
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith("error: ")
    assert len([line for line in result.err.splitlines() if not line.startswith(" ")]) == 1
    for phrase in phrases:
        assert phrase in result.err


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        ("async def mian(rt): pass", ["no `async def main(rt)`", "`mian`"]),
        ("def main(rt): pass", ["async def main(rt)"]),
        ("\nasync def main(rt:\n", ["bad.py:2: syntax error"]),
        ("\0\1\2", ["not a Python file"]),
        ("DEVICES = 0\nasync def main(rt): pass", ["DEVICES", "at least 1"]),
    ],
)
def test_a_bad_scenario(npusim, source, phrases):
    Path("bad.py").write_text(source)
    assert_refused(npusim("run", "bad.py", "--log", "log.jsonl"), "bad.py", *phrases)
    assert [path.name for path in Path().iterdir()] == ["bad.py"]


@pytest.mark.parametrize(
    ("keys", "phrases"),
    [
        ('kind = "trap"\nkernal = "x"', ["'kernal'", "did you mean 'kernel'"]),
        ('kind = "tarp"', ["'tarp'", "did you mean 'trap'"]),
        ('kind = "trap"\nprobability = 2', ["probability", "nearest valid value is 1"]),
        ("kind = trap", ["not valid TOML", "line 2"]),
    ],
)
def test_a_bad_plan(npusim, keys, phrases):
    Path("plan.toml").write_text(f"[[fault]]\n{keys}\n")
    result = npusim("run", scenario("print('ran')"), "--faults", "plan.toml")
    assert_refused(result, "plan.toml", *phrases)


@pytest.mark.parametrize(
    ("args", "phrases"),
    [
        (["progam.py"], ["progam.py: no such file", "'program.py'"]),
        (["stop-on-failur"], ["'stop-on-failure'"]),
        (["."], ["is a folder"]),
        (["a\x1b[2J\nb.py"], [r"a\x1b[2J\nb.py"]),
        (["program.py", "--faults", "trapp"], ["'trap'"]),
        (["program.py", "--profile", "a3"], ["'a2'"]),
        (["program.py", "--seed", "-1"], ["--seed must be at least 0"]),
        (["program.py", "--seed", "1,5"], ["--seed must be a whole number"]),
        (["program.py", "--max-tasks", "0"], ["--max-tasks must be at least 1"]),
        (["program.py", "--devices", "9999"], ["devices must be at most"]),
        (["program.py", "--replay", "nonsense"], ["replay token"]),
        (["program.py", "--replay", "1:7:abcdef", "--seed", "8"], ["already sets the seed"]),
        (["program.py", "--log", "missing/log.jsonl"], ["missing/log.jsonl", "folder"]),
        (["program.py", "--report", "."], ["folder"]),
        (["program.py", "--log", "--quiet"], ["--log needs a file name"]),
        (["program.py", "--log", "x", "--report", "./x"], ["--log and --report"]),
    ],
)
def test_a_bad_command_line(npusim, args, phrases):
    scenario("print('ran')")
    assert_refused(npusim("run", *args), *phrases)


def test_an_unknown_option(npusim):
    result = npusim("run", "stop-on-failure", "--sed", "1")
    assert result.status == 2
    assert "Traceback" not in result.err


def test_an_unknown_code(npusim):
    assert_refused(npusim("explain", "RT_VECTOR_CORE_EXEPTION"), "507035")


def test_plans_with_commas_between_them(npusim):
    result = npusim("run", "stop-on-failure", "--faults", "trap,uce")
    assert result.status == 2
    assert "give one plan at a time, repeating --faults" in result.err
