"""What the course's page promises a teacher."""

from pathlib import Path

import pytest

from npusim import learn
from tests.learn.solutions import write_solutions


def test_the_written_solutions_are_a_folder_that_passes_and_is_never_overwritten(npusim):
    write_solutions(Path("answers"))
    assert len(list(Path("answers").iterdir())) == 13
    assert npusim("learn", "--check", "4", "--folder", "answers").status == 0
    with pytest.raises(SystemExit, match="give a new folder"):
        write_solutions(Path("answers"))


def test_a_lessons_example_can_be_drawn(npusim):
    example = Path(learn.__file__).parent / "lessons" / "events" / "example.py"
    assert npusim("run", str(example), "--timeline", "events.html").status == 0
    assert "wait ready" in Path("events.html").read_text(encoding="utf-8")


def test_a_note_of_progress_from_a_later_version_counts_for_nothing(npusim):
    write_solutions(Path("npusim-lessons"))
    npusim("learn", "--check", "1")
    assert "1 of 13 done" in npusim("learn").out
    note = Path("npusim-lessons/.progress.json")
    note.write_text(note.read_text().replace('"version": 1', '"version": 2'))
    assert "0 of 13 done" in npusim("learn").out
