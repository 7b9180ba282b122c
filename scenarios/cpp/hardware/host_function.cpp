// H2: a host function runs in stream order, with no report thread to set up.
#include "common.h"

static void Say(void *what) {
    static int said = 0;
    std::printf("order.%d: %s\n", said++, static_cast<char *>(what));
}

int main() {
    Device device;
    Kernels kernels;
    Stream stream;
    Counter counter;
    char during[] = "the host function runs";
    char after[] = "the synchronize has returned";

    CHECK(kernels.Launch("inc", counter, stream));
    CHECK(aclrtLaunchHostFunc(stream, Say, during));
    CHECK(aclrtSynchronizeStream(stream));
    Say(after);
}
