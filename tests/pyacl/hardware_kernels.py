"""Stand-ins for the kernels of the hardware runs."""

import npusim


@npusim.kernel(c_args="uint32_t *counter", duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(c_args="uint32_t *counter", duration=3.0)
def long_inc(counter: npusim.InOut):
    counter += 1


@npusim.kernel(c_args="uint32_t *counter", duration=50e-6)
def double(counter: npusim.InOut):
    counter *= 2


@npusim.kernel(duration=50e-6)
def trap():
    raise npusim.Trap("this kernel always fails")
