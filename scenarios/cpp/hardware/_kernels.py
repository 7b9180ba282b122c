"""Stand-ins for the kernels of the programs in this folder: give this file to `--kernels`."""

import npusim


@npusim.kernel(duration=50e-6, c_args="int32_t counter[1]")
def inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=3.0, c_args="int32_t counter[1]")
def long_inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(duration=50e-6, c_args="int32_t counter[1]")
def twice(counter: npusim.InOut):
    counter *= 2


@npusim.kernel(duration=50e-6, c_args="int32_t counter[1]")
def trap():
    raise npusim.Trap("this kernel always fails")
