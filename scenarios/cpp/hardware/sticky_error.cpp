// H5: a failure in stop mode sticks to the context. Neither a new stream nor an abort escapes it.
#include "common.h"

int main() {
    Device device;
    Kernels kernels;
    Stream first(ACL_STOP_ON_FAILURE);
    Counter counter;
    CHECK(kernels.Launch("trap", counter, first));
    std::printf("synchronize after the trap: %d\n", aclrtSynchronizeStream(first));

    aclrtStream second = nullptr;
    void *memory = nullptr;
    const int32_t zero = 0;
    std::printf("create a second stream: %d\n", aclrtCreateStream(&second));
    std::printf("allocate: %d\n", aclrtMalloc(&memory, sizeof zero, ACL_MEM_MALLOC_HUGE_FIRST));
    std::printf("copy: %d\n",
                aclrtMemcpy(memory, sizeof zero, &zero, sizeof zero, ACL_MEMCPY_HOST_TO_DEVICE));
    std::printf("launch on the second stream: %d\n", kernels.Launch("long_inc", counter, second));
    std::printf("abort it: %d\n", aclrtStreamAbort(second));
    std::printf("synchronize it: %d\n", aclrtSynchronizeStream(second));

    CHECK(aclrtFree(memory));
    CHECK(aclrtDestroyStreamForce(second));
}
