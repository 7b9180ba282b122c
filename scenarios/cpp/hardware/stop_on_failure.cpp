// H3: a kernel traps in stop mode. The exception callback runs, then the synchronize fails, and
// the callback that was queued behind the trap never runs.
#include "reporter.h"

static void OnException(aclrtExceptionInfo *info) {
    std::printf("exception callback: task %u, stream %u, thread %u, device %u, code %u\n",
                aclrtGetTaskIdFromExceptionInfo(info), aclrtGetStreamIdFromExceptionInfo(info),
                aclrtGetThreadIdFromExceptionInfo(info), aclrtGetDeviceIdFromExceptionInfo(info),
                aclrtGetErrorCodeFromExceptionInfo(info));
}

static void AfterTheTrap(void *) { std::puts("callback after the trap: runs"); }

int main() {
    Device device;
    Kernels kernels;
    Stream stream(ACL_STOP_ON_FAILURE);
    Counter counter;
    Reporter reporter(stream);
    CHECK(aclrtSetExceptionInfoCallback(OnException));

    CHECK(kernels.Launch("inc", counter, stream));
    CHECK(kernels.Launch("trap", counter, stream));
    uint32_t task = 0;
    CHECK(aclrtGetThreadLastTaskId(&task));
    std::printf("last task id: %u\n", task);
    // News of the trap may reach the host before this call, which then fails, or after it.
    std::printf("queueing: %d\n",
                aclrtLaunchCallback(AfterTheTrap, nullptr, ACL_CALLBACK_BLOCK, stream));
    std::printf("synchronize: %d\n", aclrtSynchronizeStream(stream));

    aclrtErrorInfo verbose{};
    CHECK(aclrtGetErrorVerbose(0, &verbose));
    std::printf("verbose query: %d\n", verbose.errorType);
    std::printf("peek: %d\n", aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL));
    std::printf("get: %d\n", aclrtGetLastError(ACL_RT_THREAD_LEVEL));
    std::printf("peek again: %d\n", aclrtPeekAtLastError(ACL_RT_THREAD_LEVEL));
    ShowRecentMessage("recent message");
    std::printf("counter: %d\n", counter.Read());
}
