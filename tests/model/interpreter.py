"""Runs the model's programs on npusim's public API."""

import functools

import numpy as np

import npusim
from tests.model.reference import INITIAL, TASKS, WORD, Outcome, Program, mix, stamp

INDEX = {"row0": 0, "row1": 1, "col0": np.s_[:, 0], "col1": np.s_[:, 1], "all": np.s_[:]}
FILE = "<model program>"


@npusim.kernel
def derive(dst: npusim.Out, src: npusim.In, value: int):
    dst[:] = mix(src, value)


@npusim.kernel
def update(x: npusim.InOut, value: int):
    x[:] = mix(x, value)


@npusim.kernel
def trap():
    raise npusim.Trap("as planned")


def site_at(line):
    return divmod(line - 1, 100)


@functools.cache
def call_at(site):
    """A caller on a line of its own, by which a finding names the operation."""
    source = "\n" * (100 * site[0] + site[1]) + "lambda fn, *args: fn(*args)"
    return eval(compile(source, FILE, "eval"))


class Interpreter:
    """`main` is the scenario. `outcomes` has what each of its runs came to."""

    def __init__(self, program: Program):
        self.program = program
        self.runs = []

    async def main(self, rt):
        run = Run(self.program, rt)
        self.runs.append(run)
        await run.main()

    @property
    def outcomes(self):
        return {Outcome(tuple(sorted(run.seen)), not run.ended) for run in self.runs}


class Run:
    def __init__(self, program, rt):
        self.program, self.rt = program, rt
        self.seen, self.ended, self.threads = [], False, {}

    async def main(self):
        rt = self.rt
        rt.set_device(0)
        mode = "stop" if self.program.stop else "continue"
        self.streams = [rt.create_stream(failure_mode=mode) for _ in range(self.program.streams)]
        self.events = {kind: rt.create_event(kind) for kind in ("plain", "sync", "ex")}
        self.events["notify"] = rt.create_notify()
        self.lock, self.queue = rt.lock(), rt.queue()
        self.buffers = {
            "device": await rt.to_device(np.reshape(INITIAL["device"], (2, 2)), "int64"),
            "word": await rt.to_device(INITIAL["word"], "int64"),
            "pinned": rt.malloc_host((2, 2), "int64"),
        }
        self.buffers["pinned"].write(np.reshape(INITIAL["pinned"], (2, 2)))
        await self.thread(0)
        self.ended = True

    async def thread(self, t):
        if t:
            self.rt.set_device(0)
        for i, op in enumerate(self.program.threads[t]):
            try:
                await self.perform((t, i), op)
            except npusim.AclError as error:
                self.see((t, i), int(error.code))

    def see(self, site, value):
        if not self.ended:
            flat = tuple(value.ravel().tolist()) if isinstance(value, np.ndarray) else value
            self.seen.append((site, flat))

    def view(self, region):
        return self.buffers["word"] if region == WORD else self.buffers[region[0]][INDEX[region[1]]]

    async def perform(self, site, op):
        rt, call, view = self.rt, call_at(site), self.view
        match op:
            case (name, s, *args) if name in TASKS:
                self.submit(site, self.streams[s], (name, *args))
            case ("read" | "write", _):
                self.access(site, op)
            case ("read_now", region):
                self.see(site, await call(rt.read_now, view(region)))
            case ("upload", region):
                values = np.full(view(region).shape, stamp(site), "int64")
                await call(rt.memcpy, view(region), values)
            case ("memcpy", dst, src):
                await call(rt.memcpy, view(dst), view(src))
            case ("sync", s):
                await call(self.streams[s].synchronize)
            case ("sync_event", event):
                await call(self.events[event].synchronize)
            case ("sync_device",):
                await call(rt.synchronize_device)
            case ("query", s):
                self.see(site, await call(self.streams[s].query))
            case ("query_event", event):
                self.see(site, await call(self.events[event].query))
            case ("spawn", t):
                self.threads[t] = call(rt.spawn, self.thread, t)
            case ("join", t):
                await call(self.threads[t].join)
            case ("lock",):
                await call(self.lock.__aenter__)
            case ("unlock",):
                await self.lock.__aexit__(None, None, None)
            case ("put",):
                await call(self.queue.put, site)
            case ("get",):
                self.see(site, await call(self.queue.get))
            case _:
                assert op == ("checkpoint",)
                await call(rt.checkpoint)

    def access(self, site, op):
        buffer = self.view(op[1])
        if op[0] == "read":
            self.see(site, call_at(site)(buffer.read))
        else:
            call_at(site)(buffer.write, np.full(buffer.shape, stamp(site)))

    def submit(self, site, stream, op):
        call, view = call_at(site), self.view
        match op:
            case ("kernel", dst, src):
                call(stream.launch, derive, view(dst), view(src), stamp(site))
            case ("update", region):
                call(stream.launch, update, view(region), stamp(site))
            case ("trap",):
                call(stream.launch, trap)
            case ("copy", dst, src):
                call(stream.memcpy, view(dst), view(src))
            case ("host_func", body):
                call(stream.host_func, self.access, site, body)
            case ("write_value" | "wait_value" as name, *args):
                call(getattr(stream, name), view(WORD), *args)
            case (name, event):
                call(getattr(stream, name), self.events[event])
