"""A pyACL pipeline with a thread for each of two devices, and a race between them.

The bug: the second thread hands the first one's buffer back when its copy is only queued.
`npusim explore` shows it.
"""

import queue
from concurrent.futures import ThreadPoolExecutor

import acl
import numpy as np
from _common import (
    ACL_MEMCPY_DEVICE_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    LABELS,
    Dataset,
    check,
    draw,
    load_model,
)

SLOTS = 2
PATIENCE = 60  # seconds, after which the other thread must have failed


def extract(images, lent, returned):
    """On device 0: from pictures to features."""
    try:
        check(acl.rt.set_device(0))
        check(acl.rt.device_enable_peer_access(1, 0))
        model, input_sizes, output_sizes = load_model("features.om")
        inputs, slots = Dataset(input_sizes), [Dataset(output_sizes) for _ in range(SLOTS)]
        for features in slots:
            returned.put(features)
        for image in images:
            source, kind = acl.util.numpy_to_ptr(image), ACL_MEMCPY_HOST_TO_DEVICE
            check(acl.rt.memcpy(inputs.ptr, inputs.size, source, image.nbytes, kind))
            features = returned.get(timeout=PATIENCE)
            check(acl.mdl.execute(model, inputs.handle, features.handle))
            lent.put(features)
    finally:
        lent.put(None)
    while returned.get(timeout=PATIENCE) is not None:
        pass
    for dataset in [inputs, *slots]:
        dataset.destroy()
    check(acl.mdl.unload(model))
    check(acl.rt.reset_device(0))


def classify(lent, returned):
    """On device 1: from features to labels."""
    check(acl.rt.set_device(1))
    check(acl.rt.device_enable_peer_access(0, 0))
    stream = check(acl.rt.create_stream())
    model, input_sizes, output_sizes = load_model("head.om")
    inputs, outputs, labels = Dataset(input_sizes), Dataset(output_sizes), []
    while (features := lent.get()) is not None:
        size, kind = features.size, ACL_MEMCPY_DEVICE_TO_DEVICE
        check(acl.rt.memcpy_async(inputs.ptr, size, features.ptr, size, kind, stream))
        returned.put(features)
        check(acl.mdl.execute_async(model, inputs.handle, outputs.handle, stream))
        check(acl.rt.synchronize_stream(stream))

        scores = np.empty(len(LABELS), np.float32)
        target, kind = acl.util.numpy_to_ptr(scores), ACL_MEMCPY_DEVICE_TO_HOST
        check(acl.rt.memcpy(target, scores.nbytes, outputs.ptr, outputs.size, kind))
        labels.append(LABELS[scores.argmax()])
    returned.put(None)
    inputs.destroy()
    outputs.destroy()
    check(acl.mdl.unload(model))
    check(acl.rt.destroy_stream(stream))
    check(acl.rt.reset_device(1))
    return labels


def main():
    check(acl.init())
    lent, returned = queue.Queue(), queue.Queue()
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(extract, [draw(label) for label in LABELS], lent, returned)
        labels = pool.submit(classify, lent, returned).result()
        first.result()
    check(acl.finalize())
    print(*labels)
    assert labels == LABELS


if __name__ == "__main__":
    main()
