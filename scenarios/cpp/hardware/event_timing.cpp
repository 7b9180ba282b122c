// H10: events recorded on either side of a kernel time it on the device. Under npusim the times
// are modelled, and say nothing of real hardware's speed.
#include <cinttypes>

#include "common.h"

static void Time(const char *label, const Kernels &kernels, const char *kernel, aclrtStream stream) {
    Counter counter;
    aclrtEvent start = nullptr, end = nullptr;
    CHECK(aclrtCreateEvent(&start));
    CHECK(aclrtCreateEvent(&end));

    CHECK(aclrtRecordEvent(start, stream));
    CHECK(kernels.Launch(kernel, counter, stream));
    CHECK(aclrtRecordEvent(end, stream));
    CHECK(aclrtSynchronizeStream(stream));  // both records must have completed

    uint64_t began = 0, ended = 0;
    float elapsed = 0;
    CHECK(aclrtEventGetTimestamp(start, &began));
    CHECK(aclrtEventGetTimestamp(end, &ended));
    CHECK(aclrtEventElapsedTime(&elapsed, start, end));
    std::printf("%s.start: %" PRIu64 "\n%s.end: %" PRIu64 "\n", label, began, label, ended);
    std::printf("%s.elapsed: %.3f\n", label, elapsed);

    CHECK(aclrtDestroyEvent(start));
    CHECK(aclrtDestroyEvent(end));
}

int main() {
    Device device;
    Kernels kernels;
    Stream stream;
    std::puts("units: start and end in us, elapsed in ms; modelled under npusim");
    Time("short", kernels, "inc", stream);
    Time("long", kernels, "long_inc", stream);
}
