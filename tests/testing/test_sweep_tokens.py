"""pytest gives a sweep's token the verdict that the sweep gave it."""

import npusim
from tests.testing.conftest import HEADER

SOURCE = """
async def test_careless(npu):
    npu.set_device(0)
    with await npu.to_device([0.0]) as y:
        npu.default_stream.launch(fill, y)
        try: await npu.synchronize_device()
        except npusim.AclError: pass
        await npu.read_now(y)
"""


def test_a_silent_runs_token_fails_its_test(project):
    names = {}
    exec(HEADER + SOURCE, names)
    (row,) = npusim.sweep(names["test_careless"], kinds="trap").verdicts
    project(SOURCE).assert_outcomes(passed=1)
    result = project(None, f"--npu-replay={row.replay}")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*error[[]tainted_read]: silent after the fault: *"])
