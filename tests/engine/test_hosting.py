"""A run is the same from plain code, asyncio, trio and a notebook, and can be cancelled."""

import asyncio
import concurrent.futures
import contextvars
import sys
import threading

import pytest
import trio

import npusim
from tests.engine.common import nop, open_stream, result, workers

# Only so that a broken build fails instead of hanging.
PATIENCE = 60


@pytest.fixture(scope="module")
def plain_log():
    return npusim.run(workers, seed=1).log


class Endless:
    """A program of two threads that never ends, and a logger that waits for its last record."""

    def __init__(self):
        self.started, self.ended = threading.Event(), threading.Event()
        self.unwound = []
        self.last = None

    async def main(self, rt):
        rt.spawn(self.work, rt, "worker")
        await self.work(rt, "main")

    async def work(self, rt, name):
        stream = open_stream(rt)
        try:
            while True:
                stream.launch(nop)
                await stream.synchronize()
                if name == "worker":
                    self.started.set()
        finally:
            self.unwound.append(name)

    def debug(self, event, **fields):
        if event == "end":
            self.last = fields
            self.ended.set()

    info = warning = error = debug

    def assert_interrupted(self):
        assert self.ended.wait(PATIENCE)
        assert sorted(self.unwound) == ["main", "worker"]
        assert (self.last["name"], self.last["ok"]) == ("interrupted", False)


def test_run_inside_asyncio(plain_log):
    async def caller():
        log = npusim.run(workers, seed=1).log
        await asyncio.sleep(0)
        return log

    assert asyncio.run(caller()) == plain_log


async def test_run_inside_trio(plain_log):
    assert npusim.run(workers, seed=1).log == plain_log


def test_run_inside_a_run(plain_log):
    assert result(lambda rt: npusim.run(workers, seed=1).log) == plain_log


def test_runs_on_several_real_threads_do_not_mix(plain_log):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(npusim.run, workers, seed=1) for _ in range(4)]
    assert [run.result().log for run in runs] == [plain_log] * 4


async def test_many_runs_share_one_trio_run(plain_log):
    logs = []

    async def one():
        logs.append((await npusim.run_async(workers, seed=1)).log)

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(one)
    assert logs == [plain_log] * 4


def test_many_runs_share_one_asyncio_loop(plain_log):
    async def caller():
        return await asyncio.gather(*(npusim.run_async(workers, seed=1) for _ in range(4)))

    assert [outcome.log for outcome in asyncio.run(caller())] == [plain_log] * 4


async def test_the_callers_timeout_is_not_mistaken_for_the_programs(plain_log):
    with trio.fail_after(PATIENCE):
        assert (await npusim.run_async(workers, seed=1)).log == plain_log


async def test_trio_cancels_a_run():
    endless = Endless()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: npusim.run_async(endless.main, logger=endless))
        while not endless.started.is_set():
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    endless.assert_interrupted()


async def test_trio_cancels_a_run_whose_one_thread_keeps_the_turn():
    async def main(rt, scope):
        stream = open_stream(rt)
        scope.cancel()
        while True:
            stream.launch(nop)
            await stream.synchronize()

    with trio.CancelScope() as scope:
        await npusim.run_async(main, scope, max_tasks=20_000)
    assert scope.cancelled_caught


def test_asyncio_cancels_a_run():
    endless = Endless()

    async def caller():
        task = asyncio.create_task(npusim.run_async(endless.main, logger=endless))
        await asyncio.to_thread(endless.started.wait, PATIENCE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(caller())
    endless.assert_interrupted()


def test_ctrl_c_unwinds_the_threads_ends_the_log_and_is_raised_plainly():
    endless = Endless()

    async def main(rt):
        rt.spawn(endless.work, rt, "main")
        rt.spawn(endless.work, rt, "worker")
        await rt.sleep(1e-3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        npusim.run(main, logger=endless)
    endless.assert_interrupted()


def test_context_variables_come_in_and_each_thread_has_its_own():
    variable = contextvars.ContextVar("variable")

    async def main(rt):
        await rt.spawn(variable.set, "worker").join()
        return variable.get()

    async def caller():
        variable.set("caller")
        return npusim.run(main).value, (await npusim.run_async(main)).value

    assert asyncio.run(caller()) == trio.run(caller) == ("caller", "caller")


CELLS = [
    "import npusim\n"
    "async def main(rt):\n"
    "    rt.set_device(0)\n"
    "    await rt.spawn(rt.sleep, 2).join()\n"
    "    print('slept', round(rt.now))",
    "print(npusim.run(main).ok)",
    "print((await npusim.run_async(main)).ok)",
    "session = npusim.Session(); session.call(main)",
    "session.call(main); print(session.close().ok)",
    "async def stuck(rt):\n    await rt.signal().wait()\nprint(npusim.run(stuck).findings[0])",
]


@pytest.mark.skipif(sys.platform == "win32", reason="the kernel is reached through IPC sockets")
def test_in_a_jupyter_kernel(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("nb")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setenv("JUPYTER_PLATFORM_DIRS", "1")
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(folder / "k"))
    manager.start_kernel()
    client = manager.client()
    shown = []

    def show(message):
        content = message["content"]
        if message["msg_type"] in ("stream", "error"):
            shown[-1] += content.get("text") or content["evalue"]

    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        for cell in CELLS:
            shown.append("")
            client.execute_interactive(cell, output_hook=show, timeout=PATIENCE)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert shown[:5] == ["", "slept 2\nTrue\n", "slept 2\nTrue\n", "slept 2\n", "slept 4\nTrue\n"]
    assert "error[deadlock]" in shown[5]
    assert "await rt.signal().wait()" in shown[5]
