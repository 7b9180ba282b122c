"""Makes a Python program's own threads, locks, clocks and event loops take turns in a run."""

from npusim.acl.python.turns.frames import users_stack
from npusim.acl.python.turns.run import Turns, current_turns, prepare
from npusim.acl.python.turns.stage import unseen

__all__ = ["Turns", "current_turns", "prepare", "unseen", "users_stack"]
