"""How a program is written, and how busy the machine is, change neither findings nor verdicts."""

import builtins
import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import npusim
from tests.evidence import generator
from tests.evidence.rewriting import with_renamed_functions, with_wrapped_calls

SCENARIOS = Path(__file__).parents[2] / "scenarios"
KINDS = "dma_error,call_error"


def lines_in(site, program):
    """The frames that are in the program's own file, and not in a wrapper's."""
    return tuple(line for file, line in site.stack if Path(file).name == Path(program).name)


def outermost(site, program):
    return lines_in(site, program)[-1:]


def findings_of(result, program, where=outermost):
    return sorted(
        (each.kind, each.severity, [where(site, program) for site in each.sites])
        for each in result.findings
    )


def verdicts_of(result, program, where=outermost):
    return [(run.fault, where(run.site, program), run.verdict) for run in result.verdicts]


def saved(folder, steps, names=None):
    folder.mkdir()
    script, helpers = generator.in_python(steps, names)
    (folder / "helpers.py").write_text(helpers)
    (folder / "app.py").write_text(script)
    return str(folder / "app.py")


def styles(tmp_path, seed, steps):
    """The program without helpers, and with helpers under two sets of names."""
    rng = random.Random(seed)
    namings = [None, rng.sample(generator.NAMES, 6), rng.sample(generator.NAMES, 6)]
    return [saved(tmp_path / str(n), steps, names) for n, names in enumerate(namings)]


def test_helpers_and_names_change_no_finding_of_a_script(tmp_path):
    kinds = set()
    for seed in range(40):
        (folder := tmp_path / str(seed)).mkdir()
        plain, *others = styles(folder, seed, generator.steps_of(seed))
        expected = findings_of(npusim.run(plain), plain)
        for other in others:
            assert findings_of(npusim.run(other), other) == expected, f"seed {seed}"
        kinds |= {kind for kind, _, _ in expected} or {"none"}
    assert kinds >= {"race", "uninitialized_read", "none"}


def clean_programs(tmp_path, count):
    """A sweep stops at a program that fails with no fault."""
    for seed in range(1000):
        steps = generator.steps_of(seed, phrases=3)
        if npusim.run(saved(tmp_path / f"try{seed}", steps)).ok:
            yield seed, steps
            if not (count := count - 1):
                return


def test_helpers_and_names_change_no_verdict_of_a_script(tmp_path):
    seen = set()
    for seed, steps in clean_programs(tmp_path, 4):
        (folder := tmp_path / str(seed)).mkdir()
        results = [(npusim.sweep(path, kinds=KINDS), path) for path in styles(folder, seed, steps)]
        verdicts = [verdicts_of(*result) for result in results]
        findings = [findings_of(*result) for result in results]
        assert verdicts[1:] == verdicts[:1] * 2, f"seed {seed}"
        assert findings[1:] == findings[:1] * 2, f"seed {seed}"
        seen |= {verdict for _, _, verdict in verdicts[0]}
    assert len(seen) >= 3


@pytest.mark.parametrize("seed", range(6))
def test_helpers_change_no_finding_of_a_c_program(builder, seed):
    steps = generator.steps_of(seed)
    plain, wrapped = (
        npusim.run(str(builder.compile(generator.in_c(steps, name), name="app.c")))
        for name in (None, generator.NAMES[seed])
    )
    assert findings_of(wrapped, "app.c") == findings_of(plain, "app.c")


def test_helpers_change_no_verdict_of_a_c_program(builder, tmp_path):
    ((_, steps),) = clean_programs(tmp_path, 1)
    plain, wrapped = (
        npusim.sweep(str(builder.compile(generator.in_c(steps, name), name="app.c")), kinds=KINDS)
        for name in (None, "wait")
    )
    assert plain.verdicts
    assert verdicts_of(wrapped, "app.c") == verdicts_of(plain, "app.c")


def through_a_wrapper(function):
    return lambda *arguments, **keywords: function(*arguments, **keywords)


@pytest.fixture
def rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(builtins, "wait_and_check", through_a_wrapper, raising=False)

    def rewrite(path):
        source = with_wrapped_calls(with_renamed_functions(path.read_text()), "wait_and_check")
        assert "wait_and_check(" in source
        (tmp_path / path.name).write_text(source)
        return str(tmp_path / path.name)

    return rewrite


@pytest.mark.parametrize("path", sorted((SCENARIOS / "zoo").glob("*.py")), ids=lambda p: p.stem)
def test_wrappers_and_names_change_no_finding_in_the_zoo(rewritten, path):
    other = rewritten(path)
    for seed in (None, 1, 2):
        plain, wrapped = (npusim.run(each, seed=seed) for each in (str(path), other))
        assert findings_of(wrapped, path, lines_in) == findings_of(plain, path, lines_in)
        assert wrapped.time == plain.time


@pytest.mark.parametrize("name", ["retry_batch", "retry_batch_naive", "watchdog_naive"])
def test_wrappers_and_names_change_no_verdict_of_a_scenario(rewritten, name):
    path = SCENARIOS / "recovery" / f"{name}.py"
    plain, wrapped = (
        npusim.sweep(each, kinds="trap,hang") for each in (str(path), rewritten(path))
    )
    assert plain.verdicts
    assert verdicts_of(wrapped, path, lines_in) == verdicts_of(plain, path, lines_in)


LOADERS = """\
import threading
import acl

def load(rounds):
    acl.rt.set_device(0)
    left = iter(range(rounds, 0, -1))
    while next(left, None):
        pass
    acl.rt.free(acl.rt.malloc(64, 0)[0])

threads = [threading.Thread(target=load, args=[rounds]) for rounds in (3_000_000, 1_000)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
"""


@contextlib.contextmanager
def beside_busy_processes(count):
    """They share one core with this process, so it gets a small part of its time."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    spin = "import time\nend = time.monotonic() + 60\nwhile time.monotonic() < end: pass"
    busy = [subprocess.Popen([sys.executable, "-S", "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for process in busy:
            process.kill()
            process.wait()
        os.sched_setaffinity(0, cores)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_a_busy_machine_changes_no_log(tmp_path):
    """Beside them, the first loader needs more real time than the grace, but no more work."""
    path = Path(saved(tmp_path / "app", generator.steps_of(1)))
    opening, _, rest = path.read_text().partition("seen = []\n")
    path.write_text(f"{opening}seen = []\n{LOADERS}{rest}")

    def logs():
        outcomes = [npusim.run(str(path), seed=seed, grace=0.5) for seed in (None, 1)]
        return [(list(outcome.log), outcome.findings) for outcome in outcomes]

    idle = logs()
    with beside_busy_processes(10):
        assert logs() == idle
