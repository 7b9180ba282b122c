"""Host threads, and the locks, queues and signals between them."""

import concurrent.futures
import functools

import pytest

import npusim
from tests.engine.common import result

each_seed = pytest.mark.parametrize("seed", [None, *range(5)])


def test_join_gives_the_value_of_a_plain_or_async_function_every_time():
    async def later(rt, value):
        await rt.sleep(1)
        return value

    async def main(rt):
        plain, slow = rt.spawn(max, 1, 2), rt.spawn(later, rt, "x")
        return await plain.join(), await slow.join(), await slow.join()

    assert result(main) == (2, "x", "x")


def test_join_times_out_and_can_be_tried_again():
    async def main(rt):
        thread = rt.spawn(rt.sleep, 5, name="slow")
        with pytest.raises(TimeoutError, match="`slow` is still running"):
            await thread.join(timeout=2)
        first = rt.now
        await thread.join()
        return round(first), round(rt.now)

    assert result(main) == (2, 5)


def test_a_thread_cannot_join_itself():
    assert "can't join itself" in str(npusim.run(lambda rt: rt.thread.join()).error)


def test_threads_have_ids_names_and_equal_handles():
    def whoami(rt):
        return rt.thread

    async def main(rt):
        made = [rt.spawn(functools.partial(whoami, rt)), rt.spawn(whoami, rt, name="named")]
        assert [await thread.join() for thread in made] == made
        return [(thread.id, thread.name) for thread in (rt.thread, *made)]

    assert result(main) == [(1, "main"), (2, "whoami"), (3, "named")]


def test_spawn_says_not_to_call_the_function():
    async def work():
        pass

    assert "without calling it" in str(npusim.run(lambda rt: rt.spawn(work())).error)
    assert "expected a function, not int" in str(npusim.run(lambda rt: rt.spawn(3)).error)


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "soon", None])
def test_sleep_refuses_what_is_no_duration(seconds):
    assert "seconds must be" in str(npusim.run(lambda rt: rt.sleep(seconds)).error)


@each_seed
def test_a_lock_excludes(seed):
    async def main(rt):
        lock, total = rt.lock(), [0]

        async def add():
            for _ in range(5):
                async with lock:
                    seen = total[0]
                    await rt.sleep(1e-5)
                    total[0] = seen + 1

        for thread in [rt.spawn(add) for _ in range(4)]:
            await thread.join()
        return total[0]

    assert result(main, seed=seed) == 20


def test_a_lock_is_released_by_an_exception():
    async def main(rt):
        lock = rt.lock()
        with pytest.raises(KeyError):
            async with lock:
                raise KeyError
        async with lock:
            return "taken again"

    assert result(main) == "taken again"


def test_a_thread_that_keeps_retaking_a_lock_does_not_starve_another():
    async def main(rt):
        lock, done = rt.lock(), []

        async def hog():
            while not done:
                async with lock:
                    await rt.sleep(1e-3)

        rt.spawn(hog)
        await rt.sleep(0.01)
        async with lock:
            done.append(True)
        return rt.now

    assert result(main, max_polls=500) < 0.02


@each_seed
@pytest.mark.parametrize("maxsize", [0, 1, 3])
def test_a_queue_loses_and_reorders_nothing(maxsize, seed):
    async def main(rt):
        queue, got = rt.queue(maxsize), []

        async def produce(name):
            for number in range(6):
                await queue.put((name, number))

        async def consume():
            while len(got) < 12:
                try:
                    got.append(await queue.get(timeout=5e-6))
                except TimeoutError:
                    pass

        jobs = [(consume,), (consume,), (produce, "a"), (produce, "b")]
        for thread in [rt.spawn(*job) for job in jobs]:
            await thread.join()
        return [[number for who, number in got if who == name] for name in "ab"]

    assert result(main, seed=seed) == [list(range(6))] * 2


def test_put_waits_for_room():
    async def main(rt):
        queue = rt.queue(1)

        async def take_later():
            await rt.sleep(3)
            await queue.get()

        rt.spawn(take_later)
        await queue.put(None)
        first = rt.now
        await queue.put(None)
        return round(first), round(rt.now)

    assert result(main) == (0, 3)


def test_get_times_out_but_a_zero_timeout_takes_what_is_there():
    async def main(rt):
        queue = rt.queue()
        with pytest.raises(TimeoutError, match="still empty"):
            await queue.get(timeout=2)
        await queue.put("item")
        return await queue.get(timeout=0), round(rt.now)

    assert result(main) == ("item", 2)


def test_an_item_goes_to_the_next_getter_when_the_first_has_timed_out():
    async def main(rt):
        queue = rt.queue()

        async def impatient():
            with pytest.raises(TimeoutError):
                await queue.get(timeout=1e-4)

        rt.spawn(impatient)
        patient = rt.spawn(queue.get)
        await rt.sleep(5e-5)
        for _ in range(100):  # keeps the turn past the first one's deadline
            rt.set_device(0)
        await queue.put("item")
        return await patient.join()

    assert result(main) == "item"


@each_seed
def test_a_signal_wakes_everybody_and_stays_set(seed):
    async def main(rt):
        signal = rt.signal()
        waiters = [rt.spawn(signal.wait) for _ in range(3)]
        assert await signal.wait(timeout=1) is False
        assert not signal.is_set()
        signal.set()
        signal.set()
        return [await waiter.join() for waiter in waiters], signal.is_set(), await signal.wait()

    assert result(main, seed=seed) == ([True] * 3, True, True)


def test_a_real_thread_is_told_to_use_spawn():
    async def main(rt):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(rt.set_device, 0).exception()

    assert "use `rt.spawn(fn)`" in str(result(main))


def test_a_handle_is_refused_after_its_run():
    rt = result(lambda rt: rt)
    with pytest.raises(RuntimeError, match="run is not running"):
        rt.set_device(0)
