"""Two streams update a matrix by columns, and rounding up gives both the middle one."""

import npusim

COLUMNS = 5


@npusim.kernel(duration=20e-6)
def add_bias(columns: npusim.InOut, bias):
    columns += bias


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([[1] * COLUMNS, [2] * COLUMNS], "int32", name="matrix") as matrix,
        rt.create_stream(name="left") as left,
        rt.create_stream(name="right") as right,
    ):
        width = (COLUMNS + 1) // 2
        left.launch(add_bias, matrix[:, :width], 10)
        right.launch(add_bias, matrix[:, -width:], 10)
        await rt.synchronize_device()
        return (await rt.read_now(matrix)).tolist()
