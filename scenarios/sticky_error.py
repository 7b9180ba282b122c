"""A failure in stop mode sticks to the context: neither a new stream nor an abort escapes it.

This is hardware run H5, which starts where H4 ends. Calls that need no task still succeed, so the
program can look healthy until its next launch or synchronize.
"""

import contextlib

import numpy as np

import npusim


@npusim.kernel(duration=3.0)
def long_inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=50e-6)
def trap():
    raise npusim.Trap("this kernel always fails")


@contextlib.contextmanager
def attempt(what, codes):
    """Print and keep the code that the call in the block returns."""
    codes[what] = npusim.Code.SUCCESS
    try:
        yield
    except npusim.AclError as error:
        codes[what] = error.code
    print(f"{what}: {codes[what]}")


async def main(rt: npusim.Runtime):
    codes = {}
    rt.set_device(0)
    first = rt.create_stream(failure_mode="stop", name="first")
    first.launch(trap)
    with attempt("synchronize after the trap", codes):
        await first.synchronize()

    with attempt("create a second stream", codes):
        second = rt.create_stream(name="second")
    with attempt("allocate", codes):
        counter = rt.malloc(1, "int32", name="counter")
    with attempt("copy", codes):
        await rt.memcpy(counter, np.zeros(1, "int32"))
    with attempt("launch on the second stream", codes):
        second.launch(long_inc, counter)
    with attempt("abort it", codes):
        second.abort()
    with attempt("synchronize it", codes):
        await second.synchronize()

    rt.free(counter)
    await second.destroy(force=True)
    await first.destroy(force=True)
    await rt.reset_device(0, force=True)
    return codes
