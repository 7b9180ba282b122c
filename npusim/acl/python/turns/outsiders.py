"""Threads that are older than the run, which may yet end a wait that looks like a deadlock."""

from __future__ import annotations

import threading
from sys import _current_frames

from npusim.acl.python.turns.frames import KINDS, Kind
from npusim.acl.python.turns.loops import outwards
from npusim.acl.python.turns.stage import Stage
from npusim.runtime.real_time import report_outside_news

_real_enumerate = threading.enumerate


def wait_for_outsiders(stage: Stage) -> None:
    """A last resort. Only for one that is running the user's code: tools have threads too."""
    frames, own = _current_frames(), list(stage.threads.values())
    if not any(
        KINDS[frame.f_code.co_filename] is Kind.USER
        for thread in _real_enumerate()
        if thread not in own and thread is not threading.main_thread()
        for frame in outwards(frames.get(thread.ident or 0))
    ):
        return
    if stage.driver.await_news(min(stage.driver.watch.grace, 60)):
        report_outside_news(stage.process)
        stage.scheduler.last_resorts.append(lambda: wait_for_outsiders(stage))
