"""Retry a batch from its inputs when one of its tasks fails.

In the default failure mode a synchronize returns a task's error once, and the stream works again.
It doesn't say which task failed, so the whole batch is queued again. That is safe because no task
of the batch overwrites the batch's input. Errors that stop the device go to the caller.

    npusim run retry-batch --faults trap
"""

import numpy as np

import npusim
from npusim import Code

BATCHES = np.sin(np.arange(48, dtype="float32")).reshape(3, 4, 4)
ATTEMPTS = 3
WORTH_RETRYING = {
    Code.RT_VECTOR_CORE_EXCEPTION,
    Code.RT_VECTOR_CORE_TIMEOUT,
    Code.RT_SYS_DMA,
    Code.RT_INTERNAL_ERROR,
}


@npusim.kernel(duration=80e-6)
def softmax(logits: npusim.In, probabilities: npusim.Out):
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities[:] = weights / weights.sum(axis=1, keepdims=True)


async def run_batch(stream, staging, logits, probabilities, result):
    for attempt in range(1, ATTEMPTS + 1):
        try:
            stream.memcpy(logits, staging)
            stream.launch(softmax, logits, probabilities)
            stream.memcpy(result, probabilities)
            await stream.synchronize()
            return
        except npusim.AclError as error:
            if error.code not in WORTH_RETRYING or attempt == ATTEMPTS:
                raise
            print(f"attempt {attempt} failed with {error.code}; queueing the batch again")


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    results = []
    # The stream comes last, so it goes first: no task outlives its buffers, even on an error.
    async with (
        rt.malloc_host((4, 4), "float32", name="staging") as staging,
        rt.malloc((4, 4), "float32", name="logits") as logits,
        rt.malloc((4, 4), "float32", name="probabilities") as probabilities,
        rt.malloc_host((4, 4), "float32", name="result") as result,
        rt.create_stream() as stream,
    ):
        for number, batch in enumerate(BATCHES):
            staging.write(batch)
            await run_batch(stream, staging, logits, probabilities, result)
            results.append(result.read())
            print(f"batch {number}: classes {results[-1].argmax(axis=1)}")
    return np.stack(results)
