"""A site is the user's whole call stack, in every front end and every output."""

import json
import textwrap
from pathlib import Path

import pytest

import npusim
from npusim.cli import main as command

WRAPPERS = """\
import acl

def allocate():
    return acl.rt.malloc_host(64)[0]

def fill(stream, pointer):
    return acl.rt.memset_async(pointer, 64, 1, 64, stream)
"""

TWO_RACES = """\
import acl
from wrappers import fill

def work():
    a, b = acl.rt.create_stream()[0], acl.rt.create_stream()[0]
    p, q = acl.rt.malloc(64, 0)[0], acl.rt.malloc(64, 0)[0]
    fill(a, p)
    fill(b, p)
    acl.rt.synchronize_device()
    for _ in range(3):
        fill(a, q)
        fill(b, q)
        acl.rt.synchronize_device()

acl.init(), acl.rt.set_device(0)
work()
acl.rt.reset_device(0), acl.finalize()
"""

TWO_RACES_IN_C = """\
#include "acl/acl.h"
static void fill(aclrtStream stream, void *pointer) {
    if (aclrtMemsetAsync(pointer, 64, 1, 64, stream)) __builtin_trap();
}
int main(void) {
    aclrtStream a, b; void *p, *q;
    aclInit(0); aclrtSetDevice(0); aclrtCreateStream(&a); aclrtCreateStream(&b);
    aclrtMalloc(&p, 64, 0); aclrtMalloc(&q, 64, 0);
    fill(a, p);
    fill(b, p);
    fill(a, q);
    fill(b, q);
    aclrtResetDevice(0); aclFinalize();
}
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("wrappers.py").write_text(WRAPPERS)

    def save(text):
        Path("app.py").write_text(textwrap.dedent(text))
        return "app.py"

    return save


def short(stack):
    return [f"{Path(frame.file).name}:{frame.line}" for frame in stack]


def stacks(outcome):
    return [[short(site.stack) for site in finding.sites] for finding in outcome.findings]


def test_races_behind_one_wrapper_are_told_apart_and_a_loop_is_merged(script):
    outcome = npusim.run(script(TWO_RACES))
    assert stacks(outcome) == [
        [["wrappers.py:7", f"app.py:{line}", "app.py:16"] for line in lines]
        for lines in ((7, 8), (11, 12))
    ]
    assert (outcome.findings[0].sites[0].line, outcome.findings[0].sites[0].file[-11:]) == (
        7,
        "wrappers.py",
    )


def test_a_finding_shows_the_caller_and_notes_the_wrapper(script):
    _, first, second, fix = str(npusim.run(script(TWO_RACES)).findings[0]).splitlines()
    assert first.split()[:3] == ["app.py:7", "fill(a,", "p)"]
    assert second.split()[:3] == ["app.py:8", "fill(b,", "p)"]
    assert first.endswith("(via wrappers.py:7)")
    assert "after line 7" in fix and fix.endswith("before line 8")


def test_a_finding_shows_the_lines_in_the_file_where_its_sites_part(script):
    program = script("""\
        import acl, wrappers
        acl.init(), acl.rt.set_device(0)
        stream, pointer = acl.rt.create_stream()[0], acl.rt.malloc(64, 0)[0]
        wrappers.fill(stream, pointer)
        acl.rt.memset(pointer, 64, 0, 64)
        acl.rt.reset_device(0)
    """)
    rows = str(npusim.run(program).findings[0]).splitlines()[1:3]
    assert [row.split()[0] for row in rows] == ["app.py:4", "app.py:5"]


def test_findings_with_one_site_each_show_their_callers(script, capsys):
    program = script("""\
        import acl, wrappers
        acl.init(), acl.rt.set_device(0)
        first = wrappers.allocate()
        second = wrappers.allocate()
    """)
    command(["run", program, "--quiet"])
    rows = [row.split() for row in capsys.readouterr().err.splitlines() if "via" in row]
    assert [row[:2] for row in rows] == [["app.py:3", "first"], ["app.py:4", "second"]]


@pytest.mark.parametrize(
    ("pattern", "left"),
    [("app.py:8", 1), ("app.py:11", 1), ("wrappers.py", 0), ("app.py:16", 0), ("app.py:9", 2)],
)
def test_a_suppression_matches_any_frame(script, pattern, left):
    assert len(npusim.run(script(TWO_RACES), suppress=f"race:{pattern}").findings) == left


def test_a_comment_on_a_callers_line_suppresses(script):
    commented = TWO_RACES.replace("fill(b, p)", "fill(b, p)  # npusim: ignore[race]")
    ((site, _),) = stacks(npusim.run(script(commented)))
    assert site[1] == "app.py:11"


def test_reports_and_logs_hold_the_stack(script):
    command(["run", script(TWO_RACES), "--quiet", "--report", "r.json", "--log", "l.jsonl"])
    events = [json.loads(line) for line in Path("l.jsonl").read_text().splitlines()]
    places = [
        json.loads(Path("r.json").read_text())["findings"][0]["sites"][0],
        next(event for event in events if event["event"] == "finding")["finding"]["sites"][0],
        next(event for event in events if event.get("name") == "aclrtMemsetAsync"),
    ]
    for each in places:
        assert [frame["line"] for frame in each["stack"]] == [7, 7, 16]
        assert each["stack"][0] == {"file": each["file"], "line": each["line"]}


def test_a_timeline_shows_the_callers_line(script):
    command(["run", script(TWO_RACES), "--quiet", "--timeline", "t.svg"])
    assert "app.py:8" in Path("t.svg").read_text()


def test_a_recursion_is_merged_as_a_loop_is(script):
    program = script("""\
        import acl, wrappers
        acl.init(), acl.rt.set_device(0)
        def descend(depth):
            if depth:
                descend(depth - 1)
            wrappers.allocate()
        descend(200)
    """)
    assert [sites for sites in stacks(npusim.run(program)) if "wrappers.py:4" in sites[0]] == [
        [["wrappers.py:4", "app.py:6", "app.py:5", "app.py:7"]],
        [["wrappers.py:4", "app.py:6", "app.py:7"]],
    ]


def test_a_threads_stack_ends_at_its_function(script):
    program = script("""\
        import acl, concurrent.futures, wrappers
        acl.init()
        def work():
            acl.rt.set_device(0)
            wrappers.allocate()
        concurrent.futures.ThreadPoolExecutor().submit(work).result()
    """)
    assert [["wrappers.py:4", "app.py:5"]] in stacks(npusim.run(program))


def test_a_scenarios_stack_holds_its_coroutines_and_not_whoever_runs_it():
    async def allocate(rt):
        await rt.sleep(1)
        return rt.malloc_host(1)

    async def main(rt):
        rt.set_device(0)
        await allocate(rt)

    (finding,) = npusim.run(main).findings
    first = allocate.__code__.co_firstlineno
    assert list(finding.sites[0].stack) == [(__file__, first + 2), (__file__, first + 6)]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_c_programs_stack_holds_its_callers_even_if_inlined(builder, level):
    outcome = npusim.run(str(builder.compile(TWO_RACES_IN_C, level, name="app.c")))
    assert stacks(outcome) == [
        [["app.c:3", f"app.c:{line}"] for line in lines] for lines in ((9, 10), (11, 12))
    ]


def test_prose_names_a_wrappers_caller(tmp_path):
    (app := tmp_path / "app.py").write_text(
        "import acl\n"
        "def free(p): return acl.rt.free(p)\n"
        "acl.init(), acl.rt.set_device(0)\n"
        "free(p := acl.rt.malloc(4, 0)[0])\n"
        "print(free(p))\n"
    )
    finding = npusim.run(app, logger=False).findings[0]
    assert finding.message.endswith("already freed at app.py:2 from app.py:4")
