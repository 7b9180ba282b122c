// H7: kernels on the default stream and on a created one, then 3,000 in a row. A stream holds
// 1,792 unfinished tasks: beyond that, a launch just waits for room.
#include "common.h"

static int32_t Count(const Kernels &kernels, const Counter &counter, aclrtStream stream, int times) {
    for (int i = 0; i < times; ++i) {
        CHECK(kernels.Launch("inc", counter, stream));
    }
    CHECK(aclrtSynchronizeStream(stream));  // a copy waits for no stream, so this must come first
    return counter.Read();
}

int main() {
    Device device;
    Kernels kernels;
    Stream stream;
    Counter counter;

    std::printf("counters.0: %d\n", Count(kernels, counter, nullptr, 1));
    std::printf("counters.1: %d\n", Count(kernels, counter, stream, 1));
    std::printf("counters.2: %d\n", Count(kernels, counter, stream, 3000));
    aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;
    CHECK(aclrtStreamQuery(stream, &status));
    std::printf("complete: %s\n", status == ACL_STREAM_STATUS_COMPLETE ? "true" : "false");
}
