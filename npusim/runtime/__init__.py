"""The rules of the Ascend runtime, one concept a file. Rules are named as in docs/fidelity.md.

Each call is a function of the calling `HostThread`. One that can block is a generator, which a
driver runs; there is no `async` here.
"""
