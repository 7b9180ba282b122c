"""The runtime in its C shape: one call table, and pyACL and the C library on top of it."""
