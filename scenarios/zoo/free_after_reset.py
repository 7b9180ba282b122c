"""A model's weights are freed after the device's reset has already taken them.

A reported bug. Hardware gives 507899 (L12).
"""

import npusim


@npusim.kernel
def scale(weights: npusim.InOut, factor):
    weights *= factor


class Model:
    def __init__(self, rt, weights):
        self.rt, self.weights = rt, weights

    async def run(self, factor):
        self.rt.default_stream.launch(scale, self.weights, factor)
        await self.rt.synchronize_device()
        return (await self.rt.read_now(self.weights)).tolist()

    def close(self):
        self.rt.free(self.weights)


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    model = Model(rt, await rt.to_device([1, 2, 3], "int32", name="weights"))
    result = await model.run(5)
    await rt.reset_device(0)
    model.close()
    return result
