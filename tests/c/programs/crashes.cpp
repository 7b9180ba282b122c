// Ways to die.
#include <atomic>
#include <cassert>
#include <memory>
#include <stdexcept>
#include <thread>

#include "common.h"

static aclrtStream stream;

static int device_pointer() {
    float *weights;
    CHECK(begin(&stream));
    CHECK(aclrtMalloc((void **)&weights, 64, POLICY));  // @allocates
    puts("before");
    return int(weights[2]);  // @dereferences
}

static int null_pointer() {
    CHECK(begin(&stream));
    std::thread([] { *static_cast<volatile int *>(nullptr) = 1; }).join();  // @null
    return 0;
}

static int descend(volatile int depth) { return depth < 0 ? 0 : descend(depth + 1) + depth; }  // @overflow
static int overflow() { return descend(0); }

static int aborts() {
    CHECK(begin(&stream));
    assert(stream == nullptr);  // @abort
    return 0;
}

static int throws() {
    CHECK(begin(&stream));
    throw std::runtime_error("no luck");  // @throw
}

static int terminates() {
    std::terminate();  // @terminate
}

static int returns_early() {
    CHECK(begin(&stream));
    std::atomic<bool> stop{false};
    std::thread reporter([&] { while (!stop) aclrtProcessReport(100); });  // @thread
    void *first, *second;
    CHECK(aclrtMalloc(&first, 64, POLICY));  // @first
    CHECK(aclrtMalloc(&second, 64, POLICY));  // @second
    stop = true;
    reporter.join();
    CHECK(aclrtFree(first));
    CHECK(aclrtFree(second));
    return end(stream);
}

struct Pool {
    void *buffer = nullptr;
    ~Pool() { if (buffer) aclrtFree(buffer); }  // @destructor
};
static Pool pool;

static int static_destructor() {
    CHECK(begin(&stream));
    CHECK(aclrtMalloc(&pool.buffer, 64, POLICY));
    return end(stream);
}

static int deleter() {
    void *buffer;
    CHECK(begin(&stream));
    CHECK(aclrtMalloc(&buffer, 64, POLICY));
    std::unique_ptr<void, decltype(&aclrtFree)> owner(buffer, aclrtFree);
    CHECK(aclrtFree(buffer));
    owner.reset();  // @deleter
    return end(stream);
}

int main(int argc, char **argv) {
    PART(device_pointer);
    PART(null_pointer);
    PART(overflow);
    PART(aborts);
    PART(throws);
    PART(terminates);
    PART(returns_early);
    PART(static_destructor);
    PART(deleter);
    return 64;
}
