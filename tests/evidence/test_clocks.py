"""Real time doesn't show, even through a clock that a module took before the run."""

import sched
import time
import timeit

from tests.pyacl.turn_taking import value


def elapsed(work, *, clock=time.monotonic):
    start = clock()
    work()
    return clock() - start


def test_a_clock_that_is_a_default_argument_is_modelled():
    def program():
        events, start = sched.scheduler(), time.monotonic()
        events.enter(3600, 0, list)
        events.run()
        return [
            time.monotonic() - start,
            elapsed(lambda: time.sleep(3600)),
            timeit.timeit(lambda: time.sleep(3600), number=1),
        ]

    assert [round(seconds) for seconds in value(program)] == [3600] * 3
    assert elapsed.__kwdefaults__ == {"clock": time.monotonic}
