"""A token repeats its run, says so when it doesn't, and is refused clearly when damaged."""

import base64
import json
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npusim
from npusim import Fault
from npusim.support.bad_input import BadInput
from tests.engine.common import kinds, nop, only, open_stream, source, workers

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=120)
FLAKY = Fault("trap", kernel="inc", probability=0.4, times="always")


async def nothing(rt):
    pass


async def surroundings(rt):
    rt.set_device(0)
    return rt.device_count, rt.mem_info()[1]


def token_with(rest):
    data = json.dumps(rest).encode()
    sealed = zlib.compress(data, wbits=-15) + zlib.crc32(data).to_bytes(4)[:3]
    packed = base64.urlsafe_b64encode(sealed)
    return "1:n:abcd:" + packed.decode().rstrip("=")


def assert_runs_or_is_refused(token):
    try:
        outcome = npusim.run(nothing, replay=token)
    except BadInput as error:
        assert str(error).startswith("replay token ")
        assert len(str(error)) < 600
    else:
        assert outcome.ok


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"seed": 0},
        {"seed": 2**128},
        {"seed": 7, "faults": FLAKY},
        {"faults": [Fault("trap", stream="b", nth=2, noticed="at_once"), Fault("trap", at="90us")]},
        {"faults": Fault("call_error", call="aclrtMalloc", code=207001, nth=2)},
        {"schedule": {("thread 2", "turn", 0): 90_000, ("stream 0.1", "duration", 1): 5}},
        {"seed": 3, "devices": 4, "profile": "950"},
        {"max_tasks": 5},
    ],
    ids=str,
)
def test_a_token_alone_repeats_the_run(options):
    first = npusim.run(workers, **options)
    again = npusim.run(workers, replay=first.replay)
    assert again.log == first.log
    assert again.findings == first.findings
    assert "replay_diverged" not in kinds(again)


def test_a_token_holds_the_devices_and_the_profile_file_and_plan_themselves(tmp_path):
    profile, plan = tmp_path / "small.toml", tmp_path / "plan.toml"
    profile.write_text('memory = "1MB"\ncall_time = "5us"')
    plan.write_text('[[fault]]\nkind = "trap"')
    first = npusim.run(surroundings, devices=3, profile=profile, faults=plan)
    profile.unlink()
    plan.unlink()
    again = npusim.run(surroundings, replay=first.replay)
    assert again.value == (3, 1 << 20)
    assert again.log == first.log


def test_a_token_holds_the_visible_devices(monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1")
    token = npusim.run(surroundings).replay
    monkeypatch.delenv("ASCEND_RT_VISIBLE_DEVICES")
    assert npusim.run(surroundings, replay=token).value[0] == 1


def test_a_fault_that_the_program_injects_is_not_doubled_by_the_token():
    async def main(rt):
        rt.inject(Fault("trap"))
        await workers(rt)

    first = npusim.run(main, seed=1)
    assert npusim.run(main, replay=first.replay).log == first.log
    assert len(first.faults_fired) == 1


def test_every_finding_and_the_last_record_carry_the_token():
    outcome = npusim.run(lambda rt: 1 / 0, seed=12, faults=Fault("trap"))
    assert [finding.replay for finding in outcome.findings] == [outcome.replay] * 2
    assert outcome.log[-1].replay == outcome.replay
    assert outcome.replay.startswith("1:12:")


def test_a_token_wrapped_by_a_terminal_still_works():
    token = npusim.run(workers, seed=7, faults=FLAKY).replay
    assert npusim.run(workers, replay=f" {token[:30]}\r\n  {token[30:]}\n").replay == token


@pytest.mark.parametrize(
    ("option", "value"),
    [("seed", 8), ("faults", Fault("trap")), ("devices", 3), ("profile", "950")],
)
def test_an_option_that_contradicts_the_token_is_refused(option, value):
    token = npusim.run(workers, seed=7, faults=FLAKY).replay
    with pytest.raises(BadInput, match=f"already sets the {option}"):
        npusim.run(workers, replay=token, **{option: value})


def test_options_that_agree_with_the_token_are_accepted():
    options = {"seed": 7, "faults": FLAKY, "devices": 2, "profile": "a2"}
    token = npusim.run(workers, **options).replay
    assert npusim.run(workers, replay=token, **options).replay == token


def test_a_limit_can_be_raised_on_a_replay_and_the_others_stay():
    token = npusim.run(workers, max_tasks=5).replay
    assert npusim.run(workers, replay=token, max_tasks=1_000).ok
    assert "limit" in kinds(npusim.run(workers, replay=token, max_polls=1_000))


async def launches(rt, before, pause, after):
    stream = open_stream(rt)
    for _ in range(before):
        stream.launch(nop)
    await rt.sleep(pause)
    for _ in range(after):
        stream.launch(nop)
    await stream.synchronize()


@pytest.mark.parametrize("changed", [(21, 1, 20), (20, 2, 20), (20, 1, 21), (0, 1, 0)])
def test_a_changed_program_is_told_that_it_diverged(changed):
    token = npusim.run(launches, 20, 1, 20).replay
    outcome = npusim.run(launches, *changed, replay=token)
    assert only(outcome, "replay_diverged").severity == "warning"
    assert outcome.ok


def test_a_divergence_is_placed_between_two_of_the_users_lines():
    token = npusim.run(launches, 20, 1, 40).replay
    agree, differ = only(npusim.run(launches, 20, 2, 40, replay=token), "replay_diverged").sites
    assert "still agree" in agree.what and "differ" in differ.what
    assert source(agree) == source(differ) == "stream.launch(nop)"
    assert agree.line < differ.line


def test_a_new_comment_does_not_spoil_a_token(tmp_path):
    path = tmp_path / "scenario.py"
    path.write_text("async def main(rt):\n    rt.set_device(0)\n")
    token = npusim.run(path, seed=1).replay
    path.write_text("# A comment.\n" + path.read_text())
    assert npusim.run(path, replay=token).replay == token


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ("", "copy the whole token"),
        ("7", "copy the whole token"),
        ("1:7", "copy the whole token"),
        ("1:-7:abcd", "copy the whole token"),
        ("2:7:abcd", "version '2' is unknown"),
        ("1:" + "9" * 40 + ":abcd", "seed must be at most"),
        ("1:7:abcd:AAAA", "cut short or damaged"),
        (7, "not text"),
        (token_with([1]), "cut short or damaged"),
        (token_with({"devices": 10**9}), "devices must be at most"),
        (token_with({"faults": [{"kind": "gremlin"}]}), "unknown kind 'gremlin'"),
        (token_with({"colour": 1}), "unknown key 'colour'"),
    ],
)
def test_a_damaged_token_is_refused(token, message):
    with pytest.raises(BadInput, match=f"^replay token .*{message}"):
        npusim.run(nothing, replay=token)


def test_a_token_that_inflates_hugely_is_refused():
    with pytest.raises(BadInput, match="damaged"):
        npusim.run(nothing, replay=token_with({"visible": " " * (17 << 20)}))


def test_a_token_cut_anywhere_is_never_taken_for_the_whole():
    token = npusim.run(nothing, seed=7, faults=FLAKY).replay
    for length in range(len(token)):
        try:
            outcome = npusim.run(nothing, replay=token[:length])
        except BadInput:
            continue
        assert "replay_diverged" in kinds(outcome), token[:length]


_PARTS = st.tuples(
    st.sampled_from(["1", "1", "01", "0", "2", "\N{ARABIC-INDIC DIGIT ONE}"]),
    st.just("n") | st.integers(-1, 2**140).map(str),
    st.text("abXY09_-:", min_size=3, max_size=8),
    st.text("eNqrVs09_-=:", max_size=30),
)


@QUICK
@given(st.text() | _PARTS.map(lambda parts: ":".join(parts).rstrip(":")))
def test_any_text_runs_or_is_refused(token):
    assert_runs_or_is_refused(token)


_WORDS = st.sampled_from(
    [
        "kind",
        "trap",
        "call_error",
        "call",
        "code",
        "kernel",
        "nth",
        "at",
        "times",
        "always",
        "turn",
        "notice",
        "base",
        "memory",
        "950",
    ]
)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=8,
)
_KEYS = st.sampled_from(["schedule", "faults", "devices", "profile", "visible", "limits"])


@QUICK
@given(st.dictionaries(_KEYS, _JSON, max_size=2))
def test_any_well_packed_contents_run_or_are_refused(rest):
    assert_runs_or_is_refused(token_with(rest))
