// Vectors of floats on the device, and `aclnnAdd` on them.
#pragma once

#include "aclnnop/aclnn_add.h"
#include "common.h"

inline void ShowFloats(const float *values, int length) {
    for (int i = 0; i < length; ++i) {
        std::printf("%s%g", i ? ", " : "[", values[i]);
    }
    std::puts("]");
}

struct Vector {
    const size_t bytes;
    void *address = nullptr;
    aclTensor *tensor = nullptr;

    explicit Vector(int64_t length) : bytes(length * sizeof(float)) {
        const int64_t stride = 1;
        CHECK(aclrtMalloc(&address, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        tensor = aclCreateTensor(&length, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &length, 1,
                                 address);
    }
    Vector(const Vector &) = delete;
    ~Vector() {
        CHECK(aclDestroyTensor(tensor));
        CHECK(aclrtFree(address));
    }
};

// out = x + y, in two phases. It must outlive the task, which uses its workspace.
class Addition {
public:
    Addition(const Vector &x, const Vector &y, const Vector &out) {
        float one = 1;
        alpha_ = aclCreateScalar(&one, ACL_FLOAT);
        CHECK(aclnnAddGetWorkspaceSize(x.tensor, y.tensor, alpha_, out.tensor, &size_, &executor_));
        if (size_ > 0) {
            CHECK(aclrtMalloc(&workspace_, size_, ACL_MEM_MALLOC_HUGE_FIRST));
        }
    }
    Addition(const Addition &) = delete;
    ~Addition() {
        CHECK(aclDestroyScalar(alpha_));
        if (workspace_) {
            CHECK(aclrtFree(workspace_));
        }
    }

    void Launch(aclrtStream stream) { CHECK(aclnnAdd(workspace_, size_, executor_, stream)); }

private:
    aclScalar *alpha_ = nullptr;
    aclOpExecutor *executor_ = nullptr;
    uint64_t size_ = 0;
    void *workspace_ = nullptr;
};
