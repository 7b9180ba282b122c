"""A pyACL server on asyncio, which batches requests and drops a return code.

The bug: it drops the synchronize's code, so a batch that fails on the device is answered with
whatever the output held before. `npusim sweep` shows it.
"""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import acl
import numpy as np
from _common import (
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    LABELS,
    Dataset,
    check,
    draw,
    load_model,
)

MAX_BATCH = 4
PATIENCE = 0.002  # seconds that a request waits for company
BATCH_SIZE_INPUT = 1


class Engine:
    """Used from one thread only, which holds the context."""

    def __init__(self):
        check(acl.rt.set_device(0))
        self.stream = check(acl.rt.create_stream())
        self.model, input_sizes, output_sizes = load_model("batched.om")
        self.inputs, self.outputs = Dataset(input_sizes), Dataset(output_sizes)

    def infer(self, images):
        model, inputs, outputs, count = self.model, self.inputs, self.outputs, len(images)
        check(acl.mdl.set_dynamic_batch_size(model, inputs.handle, BATCH_SIZE_INPUT, count))
        source, kind = acl.util.numpy_to_ptr(images), ACL_MEMCPY_HOST_TO_DEVICE
        check(acl.rt.memcpy(inputs.ptr, inputs.size, source, images.nbytes, kind))
        check(acl.mdl.execute_async(model, inputs.handle, outputs.handle, self.stream))
        acl.rt.synchronize_stream(self.stream)
        scores = np.empty((count, len(LABELS)), np.float32)
        target, kind = acl.util.numpy_to_ptr(scores), ACL_MEMCPY_DEVICE_TO_HOST
        check(acl.rt.memcpy(target, scores.nbytes, outputs.ptr, scores.nbytes, kind))
        return [LABELS[best] for best in scores.argmax(axis=1)]

    def close(self):
        check(acl.rt.destroy_stream(self.stream))
        self.inputs.destroy()
        self.outputs.destroy()
        check(acl.mdl.unload(self.model))
        check(acl.rt.reset_device(0))


async def serve(requests, worker, engine):
    loop = asyncio.get_running_loop()
    while True:
        batch = [await requests.get()]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while len(batch) < MAX_BATCH:
                    batch.append(await requests.get())
        images, answers = zip(*batch, strict=True)
        print(f"a batch of {len(batch)}")
        try:
            labels = await loop.run_in_executor(worker, engine.infer, np.stack(images))
        except RuntimeError as error:
            for answer in answers:
                answer.set_exception(error)
        else:
            for answer, label in zip(answers, labels, strict=True):
                answer.set_result(label)


async def client(requests, label, delay):
    await asyncio.sleep(delay)
    answer = asyncio.get_running_loop().create_future()
    await requests.put((draw(label), answer))
    try:
        assert await answer == label
    except RuntimeError:
        print(f"{label}: service unavailable")
    else:
        print(f"{label}: ok")


async def run_server():
    loop, requests = asyncio.get_running_loop(), asyncio.Queue()
    with ThreadPoolExecutor(1) as worker:
        engine = await loop.run_in_executor(worker, Engine)
        server = asyncio.create_task(serve(requests, worker, engine))
        arrivals = zip(LABELS + LABELS[1:3], [0, 0, 0.001, 0.001, 0.010, 0.011], strict=True)
        await asyncio.gather(*(client(requests, label, delay) for label, delay in arrivals))
        server.cancel()
        await loop.run_in_executor(worker, engine.close)


if __name__ == "__main__":
    check(acl.init())
    asyncio.run(run_server())
    check(acl.finalize())
