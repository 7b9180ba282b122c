"""A pyACL script that sets no device, and so uses the one that its configuration names."""

import sys

import acl

acl.init(sys.argv[1])
pointer, code = acl.rt.malloc(8, 0)
if not code:
    acl.rt.free(pointer)
acl.finalize()
