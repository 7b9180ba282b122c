"""Races on several buffers that one wait would cure all name that wait."""

import itertools

import pytest

import npusim
from tests.checks.common import SEEDS, fill, hazards, look, two_streams, zeros


@npusim.kernel(duration=50e-6)
def look_at_three(one: npusim.In, two: npusim.In, three: npusim.In):
    pass


def own_advice(race):
    after, before = (site.line for site in race.sites)
    return (
        f"record an event on `a` after line {after}, and make `b` wait for it before line {before}"
    )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_kernel_with_three_inputs_is_told_to_wait_for_the_last(order):
    async def body(rt):
        (a, b), inputs = two_streams(rt), [await zeros(rt, name=name) for name in "xyz"]
        a.launch(fill, inputs[0])
        a.launch(fill, inputs[1])
        a.launch(fill, inputs[2])
        b.launch(look_at_three, *(inputs[index] for index in order))

    for seed in SEEDS:
        *others, last = sorted(hazards(body, seed=seed), key=lambda race: race.sites[0].line)
        assert last.fix == own_advice(last)
        cure = f"{last.fix}. That also cures the race on buffer `z`"
        assert [race.fix for race in others] == [cure, cure]


def test_races_that_need_two_waits_keep_their_own_fixes():
    async def body(rt):
        (a, b), x, y = two_streams(rt), await zeros(rt), await zeros(rt, name="y")
        a.launch(fill, x)
        b.launch(look, x)
        a.launch(fill, y)
        b.launch(look, y)

    first, second = hazards(body)
    assert (first.fix, second.fix) == (own_advice(first), own_advice(second))


def test_slices_that_cross_keep_that_advice_beside_the_shared_wait():
    async def body(rt):
        (a, b), x, y = two_streams(rt), await zeros(rt, 8), await zeros(rt, name="y")
        a.launch(fill, x[:5])
        a.launch(fill, y)
        b.launch(look, y)
        b.launch(fill, x[4:])

    crossing, wider = sorted(hazards(body), key=lambda race: race.sites[0].line)
    assert "make the slices disjoint" in crossing.fix
    assert f"if not, {own_advice(wider)}. That also cures" in crossing.fix


def test_a_suppressed_race_lends_no_fix():
    async def body(rt):
        (a, b), x, y = two_streams(rt), await zeros(rt), await zeros(rt, name="y")
        a.launch(fill, x)
        a.launch(fill, y)  # npusim: ignore[race]
        b.launch(look_at_three, x, y, y)

    (race,) = hazards(body)
    assert race.fix == own_advice(race)
