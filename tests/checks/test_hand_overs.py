"""What queues, signals and joins order between threads, and what they leave unordered."""

import pytest

from tests.checks.common import assert_clean, pinned, tags, the_finding
from tests.rules.programs import SLOW


def check(body, ordered):
    if ordered:
        assert_clean(body)
    else:
        assert sorted(tags(the_finding(body, "race", "warning"))) == ["first", "second"]


@pytest.mark.parametrize("capacity", [1, 3])
@pytest.mark.parametrize("spare", [2, 1])
def test_room_in_a_queue_makes_a_ring_of_buffers_safe_if_it_has_two_to_spare(capacity, spare):
    """A put that needed a get comes after it, and so after the use of the item before that."""

    async def body(rt):
        ring, full = [pinned(rt) for _ in range(capacity + spare)], rt.queue(capacity)

        async def consume():
            for _ in range(9):
                (await full.get()).read()  # <first>

        rt.spawn(consume)
        for index in range(9):
            (buffer := ring[index % len(ring)]).write(index)  # <second>
            await full.put(buffer)
            await rt.sleep(SLOW)

    check(body, ordered=spare == 2)


@pytest.mark.parametrize("writer", [0, 1])
def test_only_the_first_set_of_a_signal_orders_anything(writer):
    async def body(rt):
        staging, signal = pinned(rt), rt.signal()

        async def announce(me):
            await rt.sleep(me * SLOW)
            if me == writer:
                staging.write(1)  # <first>
            signal.set()

        for me in range(2):
            rt.spawn(announce, me)
        await rt.sleep(10 * SLOW)
        assert signal.is_set()
        staging.read()  # <second>

    check(body, ordered=writer == 0)
