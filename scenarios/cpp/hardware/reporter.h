// A thread that the program lends the runtime, to run a stream's callbacks.
#pragma once

#include <pthread.h>

#include <atomic>
#include <thread>

#include "common.h"

class Reporter {
public:
    explicit Reporter(aclrtStream stream) : stream_(stream) {
        aclrtContext context = nullptr;
        CHECK(aclrtGetCurrentContext(&context));
        thread_ = std::thread([this, context] {
            CHECK(aclrtSetCurrentContext(context));  // a new thread has none
            while (!done_) {
                aclrtProcessReport(100);  // the timeout lets the loop see `done_`
            }
        });
        id_ = thread_.native_handle();
        CHECK(aclrtSubscribeReport(id_, stream_));
    }

    ~Reporter() {
        done_ = true;
        thread_.join();
        CHECK(aclrtUnSubscribeReport(id_, stream_));
    }

    bool IsThisThread() const { return pthread_equal(id_, pthread_self()); }

private:
    aclrtStream stream_;
    std::atomic<bool> done_{false};
    std::thread thread_;
    pthread_t id_;
};
