"""The loader raises a plain flag once it has recorded its event, and only then is it waited for."""

import npusim


@npusim.kernel
def dot(weights: npusim.In, score: npusim.Out):
    score[:] = weights @ weights


async def load(rt, context, upload, weights, loaded, state):
    rt.set_context(context)
    with rt.malloc_host(3, "int32", name="staging") as staging:
        staging.write([1, 2, 3])
        upload.memcpy(weights, staging)
        upload.record(loaded)
        state["recorded"] = True
        await upload.synchronize()


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    state = {"recorded": False}
    async with (
        rt.malloc(3, "int32", name="weights") as weights,
        rt.malloc(1, "int32", name="score") as score,
        rt.create_event("ex", name="loaded") as loaded,
        rt.create_stream(name="upload") as upload,
        rt.create_stream(name="compute") as compute,
    ):
        loader = rt.spawn(load, rt, rt.context, upload, weights, loaded, state, name="loader")
        while not state["recorded"]:
            await rt.sleep(100e-6)
        compute.wait(loaded)
        compute.launch(dot, weights, score)
        await compute.synchronize()
        await loader.join()
        return (await rt.read_now(score)).item()
