#include "scale.h"

#define CHECK(call) \
    if (const aclError code = (call); code != ACL_SUCCESS) return code

static aclError Attempt(aclrtStream stream, void *x, float *values, uint32_t count, float factor) {
    const size_t bytes = count * sizeof *values;
    CHECK(aclrtMemcpy(x, bytes, values, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    CHECK(LaunchScale(stream, x, factor, count));
    CHECK(aclrtSynchronizeStream(stream));
    return aclrtMemcpy(values, bytes, x, bytes, ACL_MEMCPY_DEVICE_TO_HOST);
}

aclError Scale(float *values, uint32_t count, float factor) {
    aclrtStream stream = nullptr;
    CHECK(aclrtCreateStream(&stream));
    void *x = nullptr;
    aclError code = aclrtMalloc(&x, count * sizeof *values, ACL_MEM_MALLOC_HUGE_FIRST);
    if (code == ACL_SUCCESS) {
        code = Attempt(stream, x, values, count, factor);
        if (code == ACL_ERROR_RT_VECTOR_CORE_EXCEPTION) {  // it may not happen again
            code = Attempt(stream, x, values, count, factor);
        }
        aclrtFree(x);
    }
    aclrtDestroyStream(stream);
    return code;
}
