"""How long a thread may poll while nothing changes, and how its polls are sped past.

A real thread can be descheduled at any time, so making a poll take longer is always legal. It
lets a busy loop sit out a twenty-minute kernel, and a watchdog reach its deadline, in few polls.
"""

from npusim.engine.thread import Thread

DEFAULT_BUDGET = 50_000
BUSY_POLLS = 5_000
LAST_POLLS = 256
GRACE_TURNS = 32

_US = 1_000
_BUSY_STRETCH = 50_000 * _US
_LAST_STRETCH = 60_000_000 * _US


def patience(budget: int) -> int:
    """The number of polls that take just their own time."""
    return max(0, min(BUSY_POLLS, budget - LAST_POLLS))


def stretch(thread: Thread, now: int, budget: int) -> int:
    """Nanoseconds to add to the thread's next poll: a share of the time it has been idle."""
    idle = now - thread.idle_since
    if thread.polls > budget - LAST_POLLS:
        return min(idle // 8, _LAST_STRETCH) + _US
    # A thread that sleeps between polls has said how long they take.
    return 0 if thread.rested else min(idle // 64, _BUSY_STRETCH) + _US
