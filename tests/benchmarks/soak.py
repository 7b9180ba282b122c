"""The memory of a long run of the command, after a tenth of its tasks and after them all."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.measure import Figure

TASKS = int(os.environ.get("NPUSIM_SOAK_TASKS", "10000000"))

SCENARIO = """\
import npusim

@npusim.kernel
def step(batch: npusim.In, result: npusim.Out):
    pass

async def consume(rt, batches):
    rt.set_device(0)
    while (batch := await batches.get()) is not None:
        await batch[0].synchronize()
        batch[0].destroy()
        rt.free(batch[1])

async def main(rt, tasks):
    rt.set_device(0)
    streams, ready = [rt.create_stream() for _ in range(4)], rt.create_event("ex")
    results = [rt.malloc(64) for _ in streams]
    batches = rt.queue(4)
    consumer = rt.spawn(consume, rt, batches)
    rounds = int(tasks) // 100
    for round in range(1, rounds + 1):
        batch, done = rt.malloc(1024), rt.create_event("ex")
        streams[0].memset(batch, 0)
        for stream, result in zip(streams, results):
            if stream is not streams[0]:
                stream.wait(ready)
            for _ in range(23):
                stream.launch(step, batch, result)
            stream.record(done if stream is streams[-1] else ready)
        await batches.put((done, batch))
        if round in (rounds // 10, rounds):
            with open("/proc/self/status") as status:
                print(int(status.read().split("VmHWM:")[1].split()[0]) / 1024)
    await batches.put(None)
    await consumer.join()
    await rt.reset_device(0, force=True)
"""


def figures():
    with tempfile.TemporaryDirectory() as folder:
        (scenario := Path(folder, "soak.py")).write_text(SCENARIO)
        for how, flags in (("off", []), ("streamed", ["--log", os.devnull])):
            limits = ["--max-tasks", str(2 * TASKS), "--max-records", str(10 * TASKS)]
            words = [sys.executable, "-m", "npusim", "run", "-q", scenario, *flags, *limits]
            ran = subprocess.run([*words, "--", str(TASKS)], capture_output=True, check=True)
            early, late = map(float, ran.stdout.split())
            what = f"{TASKS:,} tasks, log {how}: peak memory"
            detail = f"{late:.0f} MB against {early:.0f} MB"
            yield Figure(f"{what} against that at a tenth", late / early, detail, at_most=1.1)
            yield Figure(what, late, "", at_most=300, unit=" MB")
