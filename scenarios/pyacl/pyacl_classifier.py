"""A pyACL image classifier with a report thread, and a race in its callback.

The bug: the callback doesn't block its stream, so the next image's scores may replace those that
it reads. `npusim explore` shows it.
"""

import queue

import acl
from _common import (
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    LABELS,
    Dataset,
    check,
    draw,
    load_model,
)

ACL_CALLBACK_NO_BLOCK, ACL_CALLBACK_BLOCK = 0, 1
NPY_FLOAT32 = 11

running = True


def process_reports(args):
    (context,) = args
    check(acl.rt.set_context(context))
    while running:
        acl.rt.process_report(100)


def collect(args):
    pinned, results = args
    results.put(acl.util.ptr_to_numpy(pinned, (len(LABELS),), NPY_FLOAT32).copy())


def classify(images, stream):
    model, input_sizes, output_sizes = load_model("classifier.om")
    inputs, outputs = [Dataset(input_sizes) for _ in images], Dataset(output_sizes)
    pinned, size, results = check(acl.rt.malloc_host(outputs.size)), outputs.size, queue.Queue()

    for image, dataset in zip(images, inputs, strict=True):
        source = acl.util.numpy_to_ptr(image)
        kind = ACL_MEMCPY_HOST_TO_DEVICE
        check(acl.rt.memcpy(dataset.ptr, dataset.size, source, image.nbytes, kind))
        check(acl.mdl.execute_async(model, dataset.handle, outputs.handle, stream))
        kind = ACL_MEMCPY_DEVICE_TO_HOST
        check(acl.rt.memcpy_async(pinned, size, outputs.ptr, size, kind, stream))
        check(acl.rt.launch_callback(collect, [pinned, results], ACL_CALLBACK_NO_BLOCK, stream))
    check(acl.rt.synchronize_stream(stream))
    scores = [results.get() for _ in images]

    check(acl.mdl.unload(model))
    for dataset in [*inputs, outputs]:
        dataset.destroy()
    check(acl.rt.free_host(pinned))
    return scores


def main():
    global running
    check(acl.init())
    check(acl.rt.set_device(0))
    context, stream = check(acl.rt.get_context()), check(acl.rt.create_stream())
    reporter = check(acl.util.start_thread(process_reports, [context]))
    try:
        check(acl.rt.subscribe_report(reporter, stream))
        results = classify([draw(label) for label in LABELS], stream)
        check(acl.rt.unsubscribe_report(reporter, stream))
    finally:
        running = False
        check(acl.util.stop_thread(reporter))
    check(acl.rt.destroy_stream(stream))
    check(acl.rt.reset_device(0))
    check(acl.finalize())

    for label, scores in zip(LABELS, results, strict=True):
        print(f"{label}: {LABELS[scores.argmax()]} {scores.tolist()}")
        assert LABELS[scores.argmax()] == label


if __name__ == "__main__":
    main()
