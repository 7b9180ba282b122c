"""The fix for a stuck run never advises what the program already does."""

import npusim
from tests.engine.common import nop, open_stream
from tests.engine.test_stuck import stuck


def test_a_record_that_finds_its_notify_set_is_named():
    async def main(rt):
        stream, notify = open_stream(rt), rt.create_notify()
        for queue in (stream.record, stream.record, stream.wait, stream.wait):
            queue(notify)
        await stream.synchronize()

    finding = stuck(main, "deadlock")
    assert "whose record at test_stuck_advice.py:" in finding.sites[-1].what
    assert "one for each record" in finding.fix


def test_a_notify_whose_record_was_aborted():
    async def main(rt):
        a, b, notify = open_stream(rt), rt.create_stream(), rt.create_notify()
        a.wait(rt.create_event("sync"))
        a.record(notify)
        b.wait(notify)
        a.abort()
        await b.synchronize()

    assert "was aborted" in stuck(main, "deadlock").sites[-1].what


def test_a_word_that_has_passed_its_value():
    async def main(rt):
        stream, word = open_stream(rt), rt.malloc(1, "uint64")
        for value in (1, 2):
            stream.write_value(word, value)
        stream.wait_value(word, 1, "eq")
        await stream.synchronize()

    assert 'wait with "geq"' in stuck(main, "deadlock").fix


def test_a_write_that_is_queued_behind_its_wait():
    async def main(rt):
        stream, word = open_stream(rt, name="s"), await rt.to_device([0], "uint64")
        stream.wait_value(word, 1, "eq")
        stream.write_value(word, 1)
        await stream.synchronize()

    finding = stuck(main, "deadlock")
    assert "the write is queued on stream `s`" in finding.sites[-1].what
    assert "cycle" in finding.fix


def test_a_full_stream_keeps_its_release_from_being_queued():
    async def main(rt):
        stream, event = open_stream(rt), rt.create_event("sync")
        stream.wait(event)
        for _ in range(1800):
            stream.launch(nop)
        rt.default_stream.record(event)

    assert "before filling the stream" in stuck(main, "deadlock").fix


def test_a_lock_taken_twice_is_not_a_matter_of_order():
    async def main(rt):
        lock = rt.lock()
        async with lock, lock:
            pass

    assert "not re-entrant" in stuck(main, "deadlock").fix


def test_stuck_threads_of_one_name_are_told_apart():
    async def work(signal):
        await signal.wait()

    async def main(rt: npusim.Runtime):
        for _ in range(2):
            rt.spawn(work, rt.signal())

    message = stuck(main, "deadlock").message
    assert message == "thread `work` (id 2) and thread `work` (id 3) can never be woken"
