// H11: a value travels from one device to another, and from there to the host. Peer access is
// enabled one direction at a time, each from the device that is current.
#include "common.h"

int main() {
    Device device;
    CHECK(aclrtDeviceEnablePeerAccess(1, 0));
    Counter source;
    source.Write(103);

    CHECK(aclrtSetDevice(1));
    CHECK(aclrtDeviceEnablePeerAccess(0, 0));
    {
        Counter target;
        CHECK(aclrtMemcpy(target.address, sizeof(int32_t), source.address, sizeof(int32_t),
                          ACL_MEMCPY_DEVICE_TO_DEVICE));
        std::printf("value: %d\n", target.Read());
    }
    CHECK(aclrtResetDevice(1));
    CHECK(aclrtSetDevice(0));
}
