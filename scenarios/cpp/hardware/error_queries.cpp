// H6: a bad argument leaves a message but no last error, and reading the message clears it.
#include "common.h"

int main() {
    Device device;
    std::printf("call: %d\n", aclrtGetRunMode(nullptr));

    std::printf("first.peek: %d\n", aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL));
    std::printf("first.get: %d\n", aclrtGetLastError(ACL_RT_THREAD_LEVEL));
    ShowRecentMessage("first.message");

    std::printf("second.peek: %d\n", aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL));
    std::printf("second.get: %d\n", aclrtGetLastError(ACL_RT_THREAD_LEVEL));
    ShowRecentMessage("second.message");
}
