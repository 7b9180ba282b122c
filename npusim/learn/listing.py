"""The table of lessons, with how far the learner has come."""

from __future__ import annotations

from npusim.learn.commands import learn_command
from npusim.learn.folder import Folder
from npusim.learn.lesson import Lesson, lessons
from npusim.views.terminal import Terminal, styled


def show_lessons(terminal: Terminal, folder: Folder) -> None:
    statuses = {lesson: folder.status(lesson) for lesson in lessons()}
    width = max(len(lesson.name) for lesson in statuses)
    terminal.show(
        styled(("How a host and an accelerator work together: five minutes each", "bold"))
    )
    terminal.show(styled())
    for lesson, status in statuses.items():
        head = styled(
            f"{lesson.number:>3}  ",
            (f"{lesson.name:<{width}}  ", "cyan"),
            (f"{status:<7}  " * any(statuses.values()), "green" if status == "done" else "yellow"),
        )
        terminal.show(*terminal.hanging(head, styled(lesson.summary)))
    terminal.show(styled())
    show_progress(terminal, folder)


def show_progress(terminal: Terminal, folder: Folder, after: Lesson | None = None) -> None:
    left = [lesson for lesson in lessons() if folder.status(lesson) != "done"]
    line = styled(f"{len(lessons()) - len(left)} of {len(lessons())} done.")
    if left:
        following = next((each for each in left if after and each.number > after.number), left[0])
        line += styled(" Next: ", (learn_command(folder, str(following.number)), "bold"))
    terminal.show(line)
