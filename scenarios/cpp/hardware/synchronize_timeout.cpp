// H9: a synchronize that times out gives up waiting, but the kernel keeps running.
#include "common.h"

int main() {
    Device device;
    Kernels kernels;
    Stream stream;
    Counter counter;

    CHECK(kernels.Launch("long_inc", counter, stream));
    std::printf("synchronize: %d\n", aclrtSynchronizeStreamWithTimeout(stream, 1000));
    CHECK(aclrtSynchronizeStream(stream));  // the kernel still uses the counter
    std::printf("counter: %d\n", counter.Read());
}
