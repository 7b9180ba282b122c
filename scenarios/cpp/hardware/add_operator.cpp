// H12: adds two vectors with `aclnnAdd`.
#include "vector.h"

int main() {
    Device device;
    Stream stream;
    Vector x(8), y(8), sum(8);
    const float xs[] = {1, 2, 3, 4, 5, 6, 7, 8};
    const float ys[] = {0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4};
    CHECK(aclrtMemcpy(x.address, x.bytes, xs, sizeof xs, ACL_MEMCPY_HOST_TO_DEVICE));
    CHECK(aclrtMemcpy(y.address, y.bytes, ys, sizeof ys, ACL_MEMCPY_HOST_TO_DEVICE));

    Addition addition(x, y, sum);
    addition.Launch(stream);
    CHECK(aclrtSynchronizeStream(stream));
    float sums[8];
    CHECK(aclrtMemcpy(sums, sizeof sums, sum.address, sum.bytes, ACL_MEMCPY_DEVICE_TO_HOST));
    std::printf("sum: ");
    ShowFloats(sums, 8);
}
