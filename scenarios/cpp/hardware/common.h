// What the programs share: a check, a device, a counter on it, and the kernels that change it.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "acl/acl.h"

#define CHECK(call)                                                                       \
    do {                                                                                  \
        if (const aclError code = (call); code != ACL_SUCCESS) {                          \
            std::fprintf(stderr, "%s:%d: %s gave %d\n", __FILE__, __LINE__, #call, code); \
            std::exit(EXIT_FAILURE);                                                      \
        }                                                                                 \
    } while (false)

// Prints the thread's recent messages on one line.
inline void ShowRecentMessage(const char *label) {
    const char *message = aclGetRecentErrMsg();
    std::printf("%s: ", label);
    for (const char *at = message ? message : "null"; *at; ++at) {
        std::putchar(*at == '\n' ? ' ' : *at);
    }
    std::putchar('\n');
}

// Device 0, from start to end.
struct Device {
    Device() {
        CHECK(aclInit(nullptr));
        CHECK(aclrtSetDevice(0));
    }
    ~Device() {
        CHECK(aclrtResetDeviceForce(0));
        CHECK(aclFinalize());
    }
};

struct Stream {
    aclrtStream handle = nullptr;

    explicit Stream(uint64_t failureMode = ACL_CONTINUE_ON_FAILURE) {
        CHECK(aclrtCreateStream(&handle));
        CHECK(aclrtSetStreamFailureMode(handle, failureMode));
    }
    Stream(const Stream &) = delete;
    ~Stream() { CHECK(aclrtDestroyStreamForce(handle)); }
    operator aclrtStream() const { return handle; }
};

// A 32-bit word of device memory. Its copies wait for no stream.
struct Counter {
    void *address = nullptr;

    Counter() {
        CHECK(aclrtMalloc(&address, sizeof(int32_t), ACL_MEM_MALLOC_HUGE_FIRST));
        Write(0);
    }
    Counter(const Counter &) = delete;
    ~Counter() { CHECK(aclrtFree(address)); }

    void Write(int32_t value) const {
        CHECK(aclrtMemcpy(address, sizeof value, &value, sizeof value, ACL_MEMCPY_HOST_TO_DEVICE));
    }
    int32_t Read() const {
        int32_t value = -1;
        CHECK(aclrtMemcpy(&value, sizeof value, address, sizeof value, ACL_MEMCPY_DEVICE_TO_HOST));
        return value;
    }
};

// The compiled kernels: `inc`, `long_inc`, `twice` and `trap`. Each takes a counter's address.
struct Kernels {
    aclrtBinHandle binary = nullptr;

    Kernels() { CHECK(aclrtBinaryLoadFromFile("counter_kernels.o", nullptr, &binary)); }
    Kernels(const Kernels &) = delete;
    ~Kernels() { CHECK(aclrtBinaryUnLoad(binary)); }

    aclError Launch(const char *name, const Counter &counter, aclrtStream stream) const {
        aclrtFuncHandle function = nullptr;
        CHECK(aclrtBinaryGetFunction(binary, name, &function));
        void *arguments[] = {counter.address};
        return aclrtLaunchKernelWithHostArgs(function, 1, stream, nullptr, arguments,
                                             sizeof arguments, nullptr, 0);
    }
};
