// H1: a subscribed thread runs a stream's callbacks, in stream order, around a long kernel.
#include "reporter.h"

namespace {

const Counter *counter;
const Reporter *reporter;
int calls = 0;

void Show(void *userData) {
    // The stream is held meanwhile, so no kernel can be changing the counter.
    std::printf("callbacks.%d.counter: %d\n", calls, counter->Read());
    std::printf("callbacks.%d.user_data: %d\n", calls, *static_cast<int *>(userData));
    std::printf("callbacks.%d.thread: %s\n", calls, reporter->IsThisThread() ? "reporter" : "other");
    ++calls;
}

}  // namespace

int main() {
    Device device;
    Kernels kernels;
    Stream stream(ACL_STOP_ON_FAILURE);
    Counter theCounter;
    Reporter theReporter(stream);
    counter = &theCounter;
    reporter = &theReporter;

    int userData = 520;
    CHECK(aclrtLaunchCallback(Show, &userData, ACL_CALLBACK_BLOCK, stream));
    CHECK(kernels.Launch("long_inc", *counter, stream));
    for (int i = 0; i < 5; ++i) {
        CHECK(aclrtLaunchCallback(Show, &userData, ACL_CALLBACK_BLOCK, stream));
    }
    CHECK(aclrtSynchronizeStream(stream));
    std::printf("counter: %d\n", counter->Read());
}
