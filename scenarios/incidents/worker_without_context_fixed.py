"""A worker thread takes the main thread's context before it allocates.

A context belongs to a thread, and a new thread has none.
"""

import npusim


async def load_weights(rt, context):
    rt.set_context(context)
    return await rt.to_device([0.5, 1.5, 2.5], "float32", name="weights")


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    loader = rt.spawn(load_weights, rt, rt.context, name="loader")
    with await loader.join() as weights:
        loaded = (await rt.read_now(weights)).tolist()
    print(f"loaded {loaded}")
    return loaded
