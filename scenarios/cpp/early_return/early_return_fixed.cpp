// early_return.cpp, with each release tied to a scope, so that CHECK may return from anywhere.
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

// Whatever has been made so far.
struct Resources {
    aclrtStream stream = nullptr;
    pthread_t reporter = 0;
    bool subscribed = false;
    void *x = nullptr, *y = nullptr, *workspace = nullptr;
    aclTensor *in = nullptr, *out = nullptr;

    ~Resources() {
        if (stream != nullptr) {
            aclrtSynchronizeStream(stream);  // queued work still needs the memory and the thread
        }
        if (reporter != 0) {
            g_done = true;
            pthread_join(reporter, nullptr);
        }
        if (subscribed) {
            aclrtUnSubscribeReport(reporter, stream);
        }
        aclDestroyTensor(in);
        aclDestroyTensor(out);
        void *buffers[] = {workspace, y, x};
        for (void *buffer : buffers) {
            if (buffer != nullptr) {
                aclrtFree(buffer);
            }
        }
        if (stream != nullptr) {
            aclrtDestroyStreamForce(stream);
        }
    }
};

static int Square() {
    float values[] = {1, 2, 3, 4};
    const int64_t length = 4, stride = 1;
    aclrtContext context = nullptr;
    Resources r;

    CHECK(aclrtGetCurrentContext(&context));
    CHECK(aclrtCreateStream(&r.stream));
    pthread_create(&r.reporter, nullptr, ServeReports, context);
    CHECK(aclrtSubscribeReport(r.reporter, r.stream));
    r.subscribed = true;

    CHECK(aclrtMalloc(&r.x, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMalloc(&r.y, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMemcpy(r.x, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
    r.in = aclCreateTensor(&length, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &length, 1, r.x);
    r.out = aclCreateTensor(&length, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &length, 1, r.y);

    uint64_t workspaceSize = 0;
    aclOpExecutor *executor = nullptr;
    CHECK(aclnnMulGetWorkspaceSize(r.in, r.in, r.out, &workspaceSize, &executor));
    if (workspaceSize > 0) {
        CHECK(aclrtMalloc(&r.workspace, workspaceSize, ACL_MEM_MALLOC_HUGE_FIRST));
    }
    CHECK(aclnnMul(r.workspace, workspaceSize, executor, r.stream));
    CHECK(aclrtLaunchCallback(Announce, nullptr, ACL_CALLBACK_BLOCK, r.stream));
    CHECK(aclrtSynchronizeStream(r.stream));
    CHECK(aclrtMemcpy(values, sizeof values, r.y, sizeof values, ACL_MEMCPY_DEVICE_TO_HOST));
    std::printf("squares: %g %g %g %g\n", values[0], values[1], values[2], values[3]);
    return 0;
}

static int OnTheDevice() {
    CHECK(aclrtSetDevice(0));
    const int status = Square();
    CHECK(aclrtResetDevice(0));
    return status;
}

int main() {
    CHECK(aclInit(nullptr));
    const int status = OnTheDevice();
    CHECK(aclFinalize());
    return status;
}
