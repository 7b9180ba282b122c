"""What a run gives back: its outcome, its records, and their way into structlog."""

import json

import pytest
import structlog

import npusim
from npusim import Fault
from tests.engine.common import code_of, inc, nop, only, open_stream, source, workers


async def pipeline(rt):
    rt.set_device(1)
    first, second, event = rt.create_stream(), rt.create_stream(), rt.create_event("ex")
    counters = await rt.to_device([0] * 8, "int32")
    first.launch(inc, counters[2::2])
    first.record(event)
    second.wait(event)
    second.host_func(int)
    await second.synchronize()
    return counters.address


async def trapped(rt):
    stream = open_stream(rt, failure_mode="stop")
    rt.inject(Fault("trap"))
    stream.launch(nop)  # fails
    stream.launch(nop)  # is skipped
    await code_of(stream.synchronize())
    rt.peek_last_error()


def one(log, *event, **fields):
    [record] = log.filter(*event, **fields)
    return record


def test_a_clean_outcome():
    async def main(rt, a, b):
        await rt.sleep(1.5)
        return a + b

    outcome = npusim.run(main, 1, 2)
    assert (outcome.ok, outcome.value, outcome.error, outcome.time) == (True, 3, None, 1.5)
    assert outcome.faults_fired == []
    assert outcome.check() is None
    assert repr(outcome) == "<Outcome ok=True findings=[] time=1.5s (modelled)>"


def test_a_warning_leaves_the_outcome_ok():
    outcome = npusim.run(lambda rt: None, faults=Fault("trap"))
    assert only(outcome, "unfired_fault").severity == "warning"
    assert outcome.ok


def test_check_raises_the_report_with_lines_fix_and_token():
    async def main(rt):
        await rt.signal().wait()

    outcome = npusim.run(main, seed=3)
    with pytest.raises(AssertionError) as caught:
        outcome.check()
    for part in ("error[deadlock]", "await rt.signal().wait()", "fix: ", outcome.replay):
        assert part in str(caught.value)


def test_a_finding_escapes_control_characters():
    async def main(rt):
        raise ValueError("\x1b[2J")

    assert "\x1b" not in str(only(npusim.run(main), "exception"))


def test_the_log_is_numbered_and_ends_with_the_findings_and_the_verdict():
    log = npusim.run(lambda rt: 1 / 0).log
    assert [record.seq for record in log] == list(range(1, len(log) + 1))
    assert [(r.event, r.name) for r in log[-2:]] == [("finding", "exception"), ("end", "crashed")]
    assert log[-1].ok is False


def test_filter_by_event_and_fields():
    log = npusim.run(pipeline).log
    assert [r.name for r in log.filter("task", stream=1)] == ["inc", "record_event"]
    assert log.filter("task").filter(stream=1) == log.filter("task", stream=1)
    assert [r.phase for r in log.filter("callback")] == ["begin", "end"]
    assert log.filter(state="failed") == []
    assert log.filter() == log


def test_filter_refuses_a_misspelling():
    log = npusim.run(pipeline).log
    with pytest.raises(ValueError, match="did you mean 'task'"):
        log.filter("tasks")
    with pytest.raises(ValueError, match="did you mean 'stream'"):
        log.filter(stream_id=1)


def test_a_task_has_its_time_ids_line_call_and_accesses():
    outcome = npusim.run(pipeline)
    task, call = one(outcome.log, "task", name="inc"), one(outcome.log, name="aclrtLaunchKernel")
    for record in (task, call):
        assert (record.thread, record.device, record.stream, record.task) == (1, 1, 1, 1)
        assert source(record) == "first.launch(inc, counters[2::2])"
    assert (task.call, task.kind, task.state) == (call.seq, "kernel", "done")
    assert task.time == pytest.approx(call.time + 50e-6)
    [access] = task.accesses
    assert (access.mode, access.address) == ("update", outcome.value + 8)
    assert (access.shape, access.strides, access.itemsize) == ((3,), (8,), 4)


def test_edges_lead_from_the_synchronize_back_through_callback_and_event():
    log = npusim.run(pipeline).log
    begin, end = log.filter("callback")
    host_func, wait = one(log, "task", kind="host_func"), one(log, "task", kind="wait_event")
    assert one(log, name="aclrtSynchronizeStream").after == (host_func.seq,)
    assert host_func.after == (end.seq,)
    assert wait.seq in begin.after
    assert wait.after == (one(log, "task", kind="record_event").seq,)


def test_edges_between_host_threads():
    async def main(rt):
        lock, queue, signal = rt.lock(), rt.queue(), rt.signal()

        async def other():
            async with lock:
                await queue.put(1)
            signal.set()

        thread = rt.spawn(other)
        await queue.get()
        await signal.wait()
        async with lock:
            await thread.join()

    log = npusim.run(main).log
    edges = {(log[seq - 1].name, r.name) for r in log.filter("host") for seq in r.after}
    assert edges == {
        ("spawn", "thread_start"),
        ("queue.put", "queue.get"),
        ("signal.set", "signal.wait"),
        ("lock.release", "lock.acquire"),
        ("thread_exit", "join"),
    }


@pytest.mark.parametrize("seed", range(5))
def test_edges_always_point_at_earlier_records(seed):
    log = npusim.run(workers, seed=seed, faults=Fault("trap", nth=2)).log
    edges = [(seq, record.seq) for record in log for seq in getattr(record, "after", ())]
    edges += [(task.call, task.seq) for task in log.filter("task")]
    assert len(edges) > 30
    assert all(0 < earlier < later for earlier, later in edges)


def test_the_log_says_what_peek_returned_and_which_task_put_it_there():
    log = npusim.run(trapped).log
    peek = one(log, "query", name="aclrtPeekAtLastError")
    assert peek.detail["result"] == 507035
    culprit = log[peek.origin.seq - 1]
    assert (culprit.state, source(culprit)) == ("failed", "stream.launch(nop)  # fails")
    assert one(log, "fault").task == culprit.task
    assert one(log, state="skipped").origin == peek.origin


@pytest.fixture
def application_log():
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[structlog.contextvars.merge_contextvars, capture])
    yield capture.entries
    structlog.reset_defaults()


def test_with_structlog_unconfigured_a_run_prints_nothing(capfd):
    npusim.run(trapped)
    assert capfd.readouterr() == ("", "")
    assert not structlog.is_configured()


def test_records_reach_the_applications_configuration_as_plain_data(application_log):
    with structlog.contextvars.bound_contextvars(job=7):
        log = npusim.run(trapped).log
    assert [(e["event"], e["seq"], e["job"]) for e in application_log] == [
        (record.event, record.seq, 7) for record in log
    ]
    assert json.loads(json.dumps(application_log)) == application_log
    levels = {entry["name"]: entry["log_level"] for entry in application_log}
    assert levels["aclrtSetDevice"] == "debug"
    assert levels["aclrtPeekAtLastError"] == "info"
    assert levels["trap"] == levels["aclrtSynchronizeStream"] == "warning"


def test_a_given_logger_replaces_the_applications(application_log):
    capture = structlog.testing.LogCapture()
    logger = structlog.wrap_logger(None, processors=[capture]).bind(run="mine")
    outcome = npusim.run(trapped, logger=logger)
    assert [entry["run"] for entry in capture.entries] == ["mine"] * len(outcome.log)
    assert application_log == []


def test_logger_false_logs_nowhere(application_log):
    assert npusim.run(trapped, logger=False).log
    assert application_log == []
