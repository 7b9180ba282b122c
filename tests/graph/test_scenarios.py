"""The scenarios of scenarios/graphs show what they say."""

import pytest

import npusim


def value_of(name, *args):
    outcome = npusim.run(name, *args, logger=False)
    outcome.check()
    assert outcome.findings == []
    return outcome.value


@pytest.mark.parametrize("name", ["encoder-block", "decoder-block"])
def test_X8_each_level_matches_numpy_and_the_direction_of_hardware(name):
    by_name, attention = value_of(name, 1)
    assert attention.before.operators > 30 and attention.after.operators < 20
    baseline, fused, bucketed, narrow = levels = list(by_name.values())
    assert max(level["error"] for level in levels[:3]) < 1e-5 < narrow["error"] < 5e-3
    assert baseline["report"].after.operators > 30
    for level in levels[1:]:
        assert level["report"].after.operators < 20
        assert level["report"].rejected == ()
    for figure in ("mean", "p99"):
        assert baseline[figure] > fused[figure] > bucketed[figure] > narrow[figure]
    peaks = [level["report"].after.peak_memory for level in (baseline, fused, narrow)]
    assert peaks == sorted(peaks, reverse=True)
    assert [level["misses"] for level in levels] == [6, 6, 3, 3]


def test_X5_the_error_of_float16_grows_over_20_layers_and_more_with_softmax_in_it():
    wide, mixed, narrow = value_of("softmax-precision").values()
    assert max(wide) < 1e-5
    for errors in (mixed, narrow):
        assert errors[1] < 1e-3 and errors[20] > 3 * errors[1]
    assert all(ours > theirs for ours, theirs in zip(narrow[1:], mixed[1:], strict=True))


def test_X5_the_deliberately_wrong_rule_is_not_applied():
    seen = value_of("wrong-rule")
    [note] = seen["report"].rejected
    assert (note.rule, note.operator) == ("relu_first", "relu")
    assert len(seen["report"].applied) == 2 and seen["error"] < 1e-5
