// H8: three ways to make one stream's kernel run after another's. Adding 1 to 0 and then doubling
// gives 2. With no ordering the quick doubling would go first, and the result would be 1.
#include "common.h"

int main() {
    Device device;
    Kernels kernels;
    Stream first, second;
    aclrtEvent event = nullptr;
    aclrtNotify notify = nullptr;
    CHECK(aclrtCreateEventExWithFlag(&event, ACL_EVENT_SYNC));
    CHECK(aclrtCreateNotify(&notify, ACL_NOTIFY_DEFAULT));

    auto incThenDouble = [&](const char *way, auto order) {
        Counter counter;
        CHECK(kernels.Launch("long_inc", counter, first));
        order();
        CHECK(kernels.Launch("twice", counter, second));
        CHECK(aclrtSynchronizeStream(second));
        std::printf("%s: %d\n", way, counter.Read());
    };
    incThenDouble("synchronize", [&] { CHECK(aclrtSynchronizeStream(first)); });
    incThenDouble("event", [&] {
        CHECK(aclrtRecordEvent(event, first));
        CHECK(aclrtStreamWaitEvent(second, event));
    });
    incThenDouble("notify", [&] {
        CHECK(aclrtRecordNotify(notify, first));
        CHECK(aclrtWaitAndResetNotify(notify, second, 0));
    });

    CHECK(aclrtDestroyNotify(notify));
    CHECK(aclrtDestroyEvent(event));
}
