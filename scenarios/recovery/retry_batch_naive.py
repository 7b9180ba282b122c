"""The sweep says `silent`: this retries the synchronize, and not the work.

The first synchronize returns the error and clears it, so the second succeeds. Nothing has run
again, and the host reads what the failed task left behind. `retry-batch` does it right.

    npusim run retry-batch-naive --faults trap
    npusim sweep retry-batch-naive
"""

import numpy as np

import npusim

BATCHES = np.sin(np.arange(48, dtype="float32")).reshape(3, 4, 4)
ATTEMPTS = 3


@npusim.kernel(duration=80e-6)
def softmax(logits: npusim.In, probabilities: npusim.Out):
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities[:] = weights / weights.sum(axis=1, keepdims=True)


async def run_batch(stream, staging, logits, probabilities, result):
    stream.memcpy(logits, staging)
    stream.launch(softmax, logits, probabilities)
    stream.memcpy(result, probabilities)
    for attempt in range(1, ATTEMPTS + 1):
        try:
            await stream.synchronize()  # The mistake: only this is retried.
            return
        except npusim.AclError as error:
            if attempt == ATTEMPTS:
                raise
            print(f"attempt {attempt} failed with {error.code}; trying again")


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
