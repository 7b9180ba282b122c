// Squares four numbers, and says so from a callback. It checks every call, and an ordinary run is
// clean. But CHECK returns at once, so a failure skips the clean-up at the end of main: a sweep
// shows what leaks, and that the report thread is never joined.
#include <pthread.h>

#include <atomic>
#include <cstdio>

#include "acl/acl.h"
#include "aclnnop/aclnn_mul.h"

#define CHECK(call)                                                        \
    do {                                                                   \
        aclError code = (call);                                            \
        if (code != ACL_SUCCESS) {                                         \
            std::fprintf(stderr, "[ERROR] %s gave %d\n", #call, code);     \
            return 1;                                                      \
        }                                                                  \
    } while (0)

static std::atomic<bool> g_done(false);

static void *ServeReports(void *context) {
    while (!g_done) {
        if (aclrtSetCurrentContext(context) == ACL_SUCCESS) {
            aclrtProcessReport(100);
        }
    }
    return nullptr;
}

static void Announce(void *) { std::puts("the stream has reached the callback"); }

int main() {
    float values[] = {1, 2, 3, 4};
    const int64_t length = 4, stride = 1;
    aclrtContext context = nullptr;
    aclrtStream stream = nullptr;
    void *x = nullptr, *y = nullptr, *workspace = nullptr;

    CHECK(aclInit(nullptr));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtGetCurrentContext(&context));
    CHECK(aclrtCreateStream(&stream));
    pthread_t reporter;
    pthread_create(&reporter, nullptr, ServeReports, context);
    CHECK(aclrtSubscribeReport(reporter, stream));

    CHECK(aclrtMalloc(&x, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMalloc(&y, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMemcpy(x, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
    aclTensor *in = aclCreateTensor(&length, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &length, 1, x);
    aclTensor *out = aclCreateTensor(&length, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &length, 1, y);

    uint64_t workspaceSize = 0;
    aclOpExecutor *executor = nullptr;
    CHECK(aclnnMulGetWorkspaceSize(in, in, out, &workspaceSize, &executor));
    if (workspaceSize > 0) {
        CHECK(aclrtMalloc(&workspace, workspaceSize, ACL_MEM_MALLOC_HUGE_FIRST));
    }
    CHECK(aclnnMul(workspace, workspaceSize, executor, stream));
    CHECK(aclrtLaunchCallback(Announce, nullptr, ACL_CALLBACK_BLOCK, stream));
    CHECK(aclrtSynchronizeStream(stream));
    CHECK(aclrtMemcpy(values, sizeof values, y, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST));
    std::printf("squares: %g %g %g %g\n", values[0], values[1], values[2], values[3]);

    g_done = true;
    pthread_join(reporter, nullptr);
    CHECK(aclrtUnSubscribeReport(reporter, stream));
    aclDestroyTensor(in);
    aclDestroyTensor(out);
    if (workspace != nullptr) {
        CHECK(aclrtFree(workspace));
    }
    CHECK(aclrtFree(y));
    CHECK(aclrtFree(x));
    CHECK(aclrtDestroyStream(stream));
    CHECK(aclrtResetDevice(0));
    CHECK(aclFinalize());
    return 0;
}
