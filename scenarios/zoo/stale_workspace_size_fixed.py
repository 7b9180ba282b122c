"""The workspace is sized for the largest batch."""

import numpy as np

import npusim

BATCHES = [list(range(9)), list(range(21))]


@npusim.kernel
def median(values: npusim.In, workspace: npusim.Out, out: npusim.Out):
    workspace[:] = np.sort(values)
    out[:] = workspace[values.size // 2]


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    size = 4 * max(map(len, BATCHES))
    async with (
        rt.malloc(size, name="workspace") as workspace,
        rt.malloc((len(BATCHES), 1), "int32", name="medians") as medians,
        rt.create_stream(name="compute") as stream,
    ):
        for number, batch in enumerate(BATCHES):
            with await rt.to_device(batch, "int32", name="values") as values:
                scratch = workspace.view("int32", values.shape)
                stream.launch(median, values, scratch, medians[number])
                await stream.synchronize()
        return (await rt.read_now(medians)).ravel().tolist()
