// The code under test. It knows nothing of npusim.
#pragma once

#include "acl/acl.h"

// Multiplies `values` by `factor` on the current device. If it fails, they are left as they were.
aclError Scale(float *values, uint32_t count, float factor);

// On hardware, its file holds the kernel and `scale<<<blocks, nullptr, stream>>>(x, factor, n)`.
aclError LaunchScale(aclrtStream stream, void *x, float factor, uint32_t n);
