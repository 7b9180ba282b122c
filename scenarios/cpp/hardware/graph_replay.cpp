// H13: copies and additions are captured once, and the graph gives the same vector each time that
// it is executed. Nothing runs during the capture.
#include <cstring>

#include "vector.h"

struct Staging {
    float x[4], y[4], total[4];
};

int main() {
    Device device;
    Stream stream;
    Vector x(4), y(4), partial(4), total(4);
    Staging *pinned = nullptr;  // a capture takes no copy of ordinary memory
    CHECK(aclrtMallocHost(reinterpret_cast<void **>(&pinned), sizeof *pinned));
    *pinned = {{1, 2, 3, 4}, {0.5, 1, 1.5, 2}, {}};
    Addition first(x, y, partial), second(partial, x, total);
    const size_t bytes = x.bytes;

    aclmdlRI graph = nullptr;
    CHECK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    CHECK(aclrtMemcpyAsync(x.address, bytes, pinned->x, bytes, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    CHECK(aclrtMemcpyAsync(y.address, bytes, pinned->y, bytes, ACL_MEMCPY_HOST_TO_DEVICE, stream));
    first.Launch(stream);
    second.Launch(stream);
    CHECK(aclrtMemcpyAsync(pinned->total, bytes, total.address, bytes, ACL_MEMCPY_DEVICE_TO_HOST,
                           stream));
    CHECK(aclmdlRICaptureEnd(stream, &graph));

    for (int round = 0; round < 4; ++round) {
        std::memset(pinned->total, 0, bytes);
        CHECK(aclmdlRIExecuteAsync(graph, stream));
        CHECK(aclrtSynchronizeStream(stream));
        std::printf("results.%d: ", round);
        ShowFloats(pinned->total, 4);
    }
    CHECK(aclmdlRIDestroy(graph));
    CHECK(aclrtFreeHost(pinned));
}
