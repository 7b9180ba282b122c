// Takes the place of the one file that has a `<<<...>>>` launch, and needs the vendor's compiler.
#include "npusim/npusim.h"
#include "scale.h"

namespace {

struct Arguments {
    float *x;
    float factor;
    uint32_t n;
};

void ScaleKernel(void *packed) {
    const auto &arguments = *static_cast<Arguments *>(packed);
    for (uint32_t i = 0; i < arguments.n; ++i) {
        arguments.x[i] *= arguments.factor;
    }
}

}  // namespace

aclError LaunchScale(aclrtStream stream, void *x, float factor, uint32_t n) {
    static const aclError registered = npusimRegisterKernel(
        "scale", ScaleKernel, "inout float x[n], float factor, uint32_t n", 20e-6);
    if (registered != ACL_SUCCESS) {
        return registered;
    }
    const Arguments arguments{static_cast<float *>(x), factor, n};
    return npusimLaunchKernel("scale", stream, &arguments, sizeof arguments);
}
