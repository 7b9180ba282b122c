// H14: conversion to half precision and back, and the sizes of types.
#include "common.h"

int main() {
    Device device;
    const aclFloat16 half = aclFloatToFloat16(1.625f);
    std::printf("half: 0x%x\n", half);
    std::printf("back: %g\n", aclFloat16ToFloat(half));
    std::printf("sizes: [%zu, %zu, %zu]\n", aclDataTypeSize(ACL_FLOAT), aclDataTypeSize(ACL_FLOAT16),
                aclDataTypeSize(ACL_INT64));
}
