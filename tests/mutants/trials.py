"""Runs collected tests in forks of one warm process, each with a mutant in place or with none."""

import json
import os
import signal
import tempfile
import time
import traceback
from collections import defaultdict

import coverage
import pytest

_STALLED = 120  # real seconds, for a mutant that blocks without using the processor
_TOO_SLOW = 15  # processor seconds, for a test whose coverage is being measured


class Trials:
    """A pytest plugin. It ends a fork at its first failure, before pytest spends time on it."""

    def __init__(self):
        self.items = {}
        self._tell = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            self._tell(verdict="killed")
            os._exit(0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self):
        return "", "", ""  # no dots

    def measure(self, tests, folders):
        """Each test's processor seconds, and the lines that it runs in each file."""

        def work():
            tracer = coverage.Coverage(data_file=None, include=[f"{each}/*" for each in folders])
            seconds, lines = {}, defaultdict(lambda: defaultdict(list))
            tracer.set_option("run:disable_warnings", ["no-data-collected"])
            tracer.start()
            for test in tests:
                tracer.switch_context(test)
                signal.setitimer(signal.ITIMER_PROF, _TOO_SLOW)
                seconds[test] = self._run(test)
            signal.setitimer(signal.ITIMER_PROF, 0)
            tracer.stop()
            data = tracer.get_data()
            for file in data.measured_files():
                for line, contexts in data.contexts_by_lineno(file).items():
                    for test in contexts:
                        lines[test][file].append(line)
            self._tell(measured={test: (seconds[test], lines[test]) for test in tests})

        told = self._in_fork(work)
        if "measured" in told:
            return told["measured"]
        if "error" in told:
            raise RuntimeError(told["error"])
        print(f"Left out {told['test']}: it fails or drags on with no mutant in place.", flush=True)
        return self.measure([test for test in tests if test != told["test"]], folders)

    def attempt(self, tests, seconds, budget, mutate):
        """Gives the verdict, the last test begun, and how many passed."""

        def work():
            mutate()
            for passed, test in enumerate(tests):
                if time.process_time() > budget:
                    break
                signal.setitimer(signal.ITIMER_PROF, 1 + 3 * seconds[test])
                self._run(test)
                self._tell(passed=passed + 1)
            self._tell(verdict="survived")

        return {"verdict": "timeout", "passed": 0} | self._in_fork(work)

    def _run(self, test):
        self._tell(test=test)
        signal.alarm(_STALLED)
        item, start = self.items[test], time.process_time()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return time.process_time() - start

    def _in_fork(self, work):
        with tempfile.TemporaryFile("w+") as file:
            if not (child := os.fork()):
                self._tell = lambda **facts: print(json.dumps(facts), file=file, flush=True)
                try:
                    work()
                except BaseException:
                    self._tell(verdict="broken", error=traceback.format_exc())
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            file.seek(0)
            return {key: value for line in file for key, value in json.loads(line).items()}
