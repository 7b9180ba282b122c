// H4: the same failing work in both failure modes. Only the counter tells whether the kernel
// behind the trap ran.
#include "common.h"

static void IncTrapInc(const char *mode, const Kernels &kernels, const Counter &counter,
                       aclrtStream stream) {
    CHECK(kernels.Launch("inc", counter, stream));
    CHECK(kernels.Launch("trap", counter, stream));
    // In stop mode, news of the trap may reach the host before this launch, or after it.
    std::printf("%s launch: %d\n", mode, kernels.Launch("inc", counter, stream));
    std::printf("%s.synchronize: %d\n", mode, aclrtSynchronizeStream(stream));
    std::printf("%s.counter: %d\n", mode, counter.Read());
}

int main() {
    Device device;
    Kernels kernels;
    Stream stream;
    Counter counter;

    IncTrapInc("continue", kernels, counter, stream);
    counter.Write(0);
    CHECK(aclrtSetStreamFailureMode(stream, ACL_STOP_ON_FAILURE));
    IncTrapInc("stop", kernels, counter, stream);
}
