"""To follow a finding's fix makes it go away."""

import contextlib

import pytest

import npusim
from npusim import Fault
from tests.checks.common import fill, hazards, look, two_streams, zeros


@pytest.mark.parametrize(
    ("kind", "resets", "kinds"),
    [("sync", False, ["event_reused", "race"]), ("sync", True, []), ("ex", False, [])],
)
def test_an_event_that_is_still_set_from_the_round_before(kind, resets, kinds):
    async def body(rt):
        (a, b), x, ready = two_streams(rt), await zeros(rt), rt.create_event(kind)
        for _ in range(2):
            a.launch(fill, x)
            a.record(ready)
            b.wait(ready)
            b.launch(look, x)
            if resets:
                b.reset(ready)
            await rt.synchronize_device()

    assert sorted(finding.kind for finding in hazards(body)) == kinds


@pytest.mark.parametrize("make", ["create_event", "create_notify"])
@pytest.mark.parametrize("timeout", [None, 1])
def test_a_wait_for_the_record_of_a_lost_device(make, timeout):
    async def body(rt):
        sender, sent = rt.create_stream(), getattr(rt, make)()
        sender.launch(fill, await zeros(rt))
        sender.record(sent)
        rt.set_device(1)
        rt.default_stream.wait(sent)
        with contextlib.suppress(npusim.AclError):
            await rt.synchronize_device(timeout=timeout)

    found = hazards(body, faults=Fault("device_lost", kernel="fill"))
    stuck = [str(finding) for finding in found if finding.kind == "deadlock"]
    assert len(stuck) == (timeout is None)
    for text in stuck:
        assert "of device 0" in text and "context has stopped" in text and "timeout" in text


@pytest.mark.parametrize("kind", ["corrupt", "trap"])
def test_a_read_that_is_meant_to_see_marked_bytes(kind):
    async def body(rt, is_meant):
        stream, x, y = rt.create_stream(failure_mode="stop"), await zeros(rt), await zeros(rt)
        stream.launch(fill, x)
        stream.memcpy(y, x)
        try:
            await stream.synchronize()
        except npusim.AclError:
            await rt.abort_device(0)
        if is_meant:
            await rt.read_now(y)  # npusim: ignore[tainted_read]
        else:
            await rt.read_now(y)

    fault = Fault(kind, kernel="fill")
    (finding,) = hazards(lambda rt: body(rt, False), faults=fault)
    assert "npusim: ignore[tainted_read]" in finding.fix
    assert not hazards(lambda rt: body(rt, True), faults=fault)


def test_an_exception_whose_text_begins_with_a_blank_line():
    async def body(rt):
        raise AssertionError("\nNot equal\nto three places")

    (finding,) = npusim.run(body, logger=False).findings
    assert finding.message == "AssertionError: Not equal"
