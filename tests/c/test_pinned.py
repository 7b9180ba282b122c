"""Plain loads and stores are seen where a copy may be writing, and after a free (M5)."""

import re
import shutil

import pytest

from tests.c.conftest import require
from tests.c.programs import Program, lines_of, only


@pytest.fixture
def pinned(builder, capfd):
    return Program(builder, capfd, "pinned.c")


@pytest.mark.parametrize(
    ("part", "mark", "expected"),
    [
        ("loads", "load", "7\n"),
        ("loads_after_a_reset", "load", "7\n"),
        ("ignores_a_callback", "beside", "1"),
        ("stores", "store", ""),
        ("saves", "save", "65536\n"),
        ("writes", "write", "65536\n"),
    ],
)
def test_a_touch_of_an_unfinished_copys_destination_is_a_race_M5(pinned, part, mark, expected):
    outcome, printed = pinned.run(part)
    assert set(lines_of(only(outcome, "race"))) == {pinned.line("copy"), pinned.line(mark)}
    assert (printed, outcome.error) == (expected, None)


def test_a_load_from_freed_pinned_memory_is_a_use_after_free(pinned):
    outcome, _ = pinned.run("loads_freed")
    assert set(lines_of(only(outcome, "use_after_free"))) == {
        pinned.line("free"),
        pinned.line("late"),
    }


@pytest.mark.parametrize(
    ("part", "expected"),
    [("uses_the_rest", "1"), ("waits_in_every_way", "111111"), ("follows_a_callback", "1")],
)
def test_a_correct_program_never_meets_a_closed_page(pinned, part, expected):
    for seed in (None, 1, 2, 3):
        assert pinned.output(part, seed=seed) == expected


def test_a_fault_that_opening_the_page_does_not_cure_is_a_crash(pinned):
    assert only(pinned.run("jumps_there")[0], "crash")


def test_a_programs_own_signal_handler_is_never_set_off(pinned):
    assert pinned.output("has_its_own_handler") == "7\n"


def test_a_copy_that_threads_share_is_whole_and_a_hole_in_any_part_fails_it(pinned):
    outcome, printed = pinned.run("copies_much")
    assert printed == "0 107000 107000"
    assert only(outcome, "bad_pointer")


def test_gdb_stops_at_the_load_and_to_quit_it_is_no_crash(pinned):
    require(shutil.which("gdb"), "gdb")
    commands = "break finish", "run", "continue", "kill"
    gdb = ["gdb", "-nx", "-batch", *(f"-ex={each}" for each in commands), "--args"]
    _, printed, errors = pinned.plain("loads", under=gdb, DEBUGINFOD_URLS="")
    assert printed.index("@load") < printed.index("Breakpoint 1, finish")
    assert re.findall(r"error\[(\w+)\]", errors) == ["race"]
