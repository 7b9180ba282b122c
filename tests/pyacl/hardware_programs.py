"""The hardware runs as pyACL programs. Given a run's id, it prints what it saw as JSON."""

import contextlib
import json
import struct
import sys
import threading

import acl

TO_DEVICE, TO_HOST, ACROSS = 1, 2, 3
STOP_ON_FAILURE = BLOCK = EVENT_SYNC = 1
THREAD_LEVEL = 0


def ok(result):
    value, code = result if isinstance(result, tuple) else (None, result)
    assert code == 0, acl.get_recent_err_msg()
    return value


class Counter:
    def __init__(self):
        self.ptr = ok(acl.rt.malloc(4, 0))
        self.binary = ok(acl.rt.binary_load_from_file("counter.o", 0))
        assert self.set(0) == 0

    def set(self, value):
        data = struct.pack("I", value)
        return acl.rt.memcpy(self.ptr, 4, acl.util.bytes_to_ptr(data), 4, TO_DEVICE)

    def get(self):
        pinned = ok(acl.rt.malloc_host(4))
        ok(acl.rt.memcpy(pinned, 4, self.ptr, 4, TO_HOST))
        (value,) = struct.unpack("I", acl.util.ptr_to_bytes(pinned, 4))
        ok(acl.rt.free_host(pinned))
        return value

    def launch(self, kernel, stream):
        function = ok(acl.rt.binary_get_function(self.binary, kernel))
        args = struct.pack("P", self.ptr)
        return acl.rt.launch_kernel(function, 1, acl.util.bytes_to_ptr(args), len(args), stream)

    def free(self):
        ok(acl.rt.binary_unload(self.binary))
        ok(acl.rt.free(self.ptr))


@contextlib.contextmanager
def report_thread(stream):
    context, done = ok(acl.rt.get_context()), threading.Event()

    def serve():
        ok(acl.rt.set_context(context))
        while not done.is_set():
            acl.rt.process_report(100)

    thread = threading.Thread(target=serve, name="reporter")
    thread.start()
    ok(acl.rt.subscribe_report(thread.ident, stream))
    yield
    done.set()
    thread.join()
    ok(acl.rt.unsubscribe_report(thread.ident, stream))


def H1(stream, counter):
    callbacks = []

    def note(args):
        name = threading.current_thread().name
        callbacks.append({"thread": name, "user_data": args[0], "counter": counter.get()})

    ok(acl.rt.set_stream_failure_mode(stream, STOP_ON_FAILURE))
    with report_thread(stream):
        ok(acl.rt.launch_callback(note, [520], BLOCK, stream))
        ok(counter.launch("long_inc", stream))
        for _ in range(5):
            ok(acl.rt.launch_callback(note, [520], BLOCK, stream))
        ok(acl.rt.synchronize_stream(stream))
    return {"callbacks": callbacks, "counter": counter.get()}


def H2(stream, counter):
    order = []
    ok(counter.launch("inc", stream))
    ok(acl.rt.launch_host_func(stream, order.extend, ["the host function runs"]))
    ok(acl.rt.synchronize_stream(stream))
    return {"order": [*order, "the synchronize has returned"]}


def H3(stream, counter):
    seen = {}

    def on_exception(info):
        seen["exception callback"] = (
            f"task {acl.rt.get_task_id_from_exception_info(info)}, "
            f"stream {acl.rt.get_stream_id_from_exception_info(info)}, "
            f"thread {acl.rt.get_thread_id_from_exception_info(info)}, "
            f"device {acl.rt.get_device_id_from_exception_info(info)}, "
            f"code {acl.rt.get_error_code_from_exception_info(info)}"
        )

    ok(acl.rt.set_stream_failure_mode(stream, STOP_ON_FAILURE))
    ok(acl.rt.set_exception_info_callback(on_exception))
    with report_thread(stream):
        ok(counter.launch("inc", stream))
        ok(counter.launch("trap", stream))
        seen["last task id"] = ok(acl.rt.get_thread_last_task_id())
        # The host may have learnt of the trap by now (F4).
        queued = acl.rt.launch_callback(
            seen.update, [("callback after the trap", 1)], BLOCK, stream
        )
        assert queued in (0, 507035)
        seen["synchronize"] = acl.rt.synchronize_stream(stream)
        seen["verbose query"] = ok(acl.rt.get_error_verbose(0))["errorType"]
        seen["peek"] = acl.rt.peek_at_last_error(THREAD_LEVEL)
        seen["get"] = acl.rt.get_last_error(THREAD_LEVEL)
        seen["peek again"] = acl.rt.peek_at_last_error(THREAD_LEVEL)
        seen["recent message"] = acl.get_recent_err_msg()
    return seen | {"counter": counter.get()}


def H4(stream, counter):
    def inc_trap_inc():
        ok(counter.set(0))
        ok(counter.launch("inc", stream))
        ok(counter.launch("trap", stream))
        assert counter.launch("inc", stream) in (0, 507035)  # F4
        code = acl.rt.synchronize_stream(stream)
        assert code != 0
        return {"synchronize": code, "counter": counter.get()}

    continued = inc_trap_inc()
    ok(acl.rt.set_stream_failure_mode(stream, STOP_ON_FAILURE))
    return {"continue": continued, "stop": inc_trap_inc()}


def H5(stream, counter):
    seen = {"synchronize after the trap": H4(stream, counter)["stop"]["synchronize"]}
    second, seen["create a second stream"] = acl.rt.create_stream()
    spare, seen["allocate"] = acl.rt.malloc(4, 0)
    seen["copy"] = counter.set(0)
    seen["launch on the second stream"] = counter.launch("long_inc", second)
    seen["abort it"] = acl.rt.stream_abort(second)
    seen["synchronize it"] = acl.rt.synchronize_stream(second)
    ok(acl.rt.free(spare))
    ok(acl.rt.destroy_stream_force(second))
    return seen


def H6(stream, counter):
    def ask():
        return {
            "peek": acl.rt.peek_at_last_error(THREAD_LEVEL),
            "get": acl.rt.get_last_error(THREAD_LEVEL),
            "message": acl.get_recent_err_msg(),
        }

    return {"call": acl.rt.malloc(0, 0)[1], "first": ask(), "second": ask()}


def H7(stream, counter):
    counters = []
    for on, launches in [(0, 1), (stream, 1), (stream, 3000)]:
        for _ in range(launches):
            ok(counter.launch("inc", on))
        ok(acl.rt.synchronize_stream(on))
        counters.append(counter.get())
    return {"counters": counters, "complete": ok(acl.rt.stream_query(stream)) == 0}


def H8(stream, counter):
    second = ok(acl.rt.create_stream())
    event, notify = ok(acl.rt.create_event_ex_with_flag(EVENT_SYNC)), ok(acl.rt.create_notify(0))

    def ordered_by(*steps):
        ok(counter.set(0))
        ok(counter.launch("long_inc", stream))
        for function, *args in steps:
            ok(function(*args))
        ok(counter.launch("double", second))
        ok(acl.rt.synchronize_stream(second))
        return counter.get()

    seen = {
        "synchronize": ordered_by((acl.rt.synchronize_stream, stream)),
        "event": ordered_by(
            (acl.rt.record_event, event, stream), (acl.rt.stream_wait_event, second, event)
        ),
        "notify": ordered_by(
            (acl.rt.record_notify, notify, stream),
            (acl.rt.wait_and_reset_notify, notify, second, 0),
        ),
    }
    ok(acl.rt.destroy_notify(notify))
    ok(acl.rt.destroy_event(event))
    ok(acl.rt.destroy_stream(second))
    return seen


def H9(stream, counter):
    ok(counter.launch("long_inc", stream))
    code = acl.rt.synchronize_stream_with_timeout(stream, 1000)
    ok(acl.rt.synchronize_stream(stream))
    return {"synchronize": code}


def H10(stream, counter):
    def timed(kernel):
        start, end = ok(acl.rt.create_event()), ok(acl.rt.create_event())
        ok(acl.rt.record_event(start, stream))
        ok(counter.launch(kernel, stream))
        ok(acl.rt.record_event(end, stream))
        ok(acl.rt.synchronize_stream(stream))
        seen = {
            "start": ok(acl.rt.event_get_timestamp(start)),
            "end": ok(acl.rt.event_get_timestamp(end)),
            "elapsed": ok(acl.rt.event_elapsed_time(start, end)),
        }
        ok(acl.rt.destroy_event(start))
        ok(acl.rt.destroy_event(end))
        return seen

    return {"short": timed("inc"), "long": timed("long_inc")}


def H11(stream, counter):
    ok(counter.set(103))
    ok(acl.rt.device_enable_peer_access(1, 0))
    ok(acl.rt.set_device(1))
    ok(acl.rt.device_enable_peer_access(0, 0))
    other = Counter()
    ok(acl.rt.memcpy(other.ptr, 4, counter.ptr, 4, ACROSS))
    value = other.get()
    other.free()
    ok(acl.rt.reset_device(1))
    ok(acl.rt.set_device(0))
    return {"value": value}


def main(program):
    ok(acl.init())
    ok(acl.rt.set_device(0))
    stream, counter = ok(acl.rt.create_stream()), Counter()
    print(json.dumps(program(stream, counter)))
    counter.free()
    ok(acl.rt.destroy_stream_force(stream))
    ok(acl.rt.reset_device_force(0))
    ok(acl.finalize())


if __name__ == "__main__":
    main(globals()[sys.argv[1]])
