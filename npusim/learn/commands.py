"""The commands that the course tells a learner to type."""

from __future__ import annotations

from npusim.learn.folder import Folder
from npusim.learn.lesson import Lesson
from npusim.views.shell import command_line


def learn_command(folder: Folder, *words: str) -> str:
    where = [] if folder.is_default else ["--folder", str(folder.path)]
    return command_line(["npusim", "learn", *words, *where])


def run_command(folder: Folder, lesson: Lesson, replay: str | None = None) -> str:
    """With the faults that show the exercise's bug, unless a replay token brings its own."""
    path = str(folder.exercise(lesson))
    options = ["--replay", replay] if replay else ["--faults", lesson.plan] if lesson.plan else []
    return command_line(["npusim", "run", f"./{path}" if path.startswith("-") else path, *options])
