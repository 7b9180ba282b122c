"""Each incident gives hardware's code at hardware's call, and a finding that names the cause."""

import linecache

import pytest

import npusim

SEEDS = [None, *range(5)]
FIXED = {
    "worker-without-context-fixed": [0.5, 1.5, 2.5],
    "shared-copy-stream-fixed": [[0, 1, 2, 3], [0, 2, 4, 6], [0, 3, 6, 9]],
    "ignored-allocation-fixed": [1, 3, 6, 10],
    "unwritten-flag-fixed": 10,
}


def broken(name, seed, kind):
    """The run, the calls that failed in it, and its first finding, which must be the diagnosis."""
    outcome = npusim.run(name, seed=seed, logger=False)
    finding = outcome.findings[0]
    assert (finding.kind, finding.severity) == (kind, "error")
    failed = [(call.name, call.code) for call in outcome.log.filter("call") if call.code]
    return outcome, failed, finding


def assert_sites(sites, *expected):
    """Each site is at a line that holds the code, and says the words."""
    for site, (code, words) in zip(sites, expected, strict=True):
        assert code in linecache.getline(site.file, site.line)
        assert words in site.what


@pytest.mark.parametrize("seed", SEEDS)
def test_I1_names_the_thread_that_set_a_context_and_where(seed):
    _, failed, finding = broken("worker-without-context", seed, "no_context")
    assert failed == [("aclrtMalloc", 107002)]
    assert "thread `loader` has no context" in finding.message
    assert_sites(
        finding.sites, ("rt.to_device(", "aclrtMalloc"), ("rt.set_device(0)", "thread `main`")
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_I2_names_both_contexts_and_where_each_was_made(seed):
    outcome, failed, finding = broken("shared-copy-stream", seed, "wrong_context")
    assert set(failed) == {("aclrtMemcpyAsync", 107003)}
    thread = outcome.log.filter("call", code=107003)[0].thread
    [device] = [call.device for call in outcome.log.filter(name="aclrtSetDevice", thread=thread)]
    assert "`copies` belongs to the default context of device 0" in finding.message
    assert f"`worker {device}` is in the default context of device {device}" in finding.message
    assert_sites(
        finding.sites,
        ("copies.memcpy(", "aclrtMemcpyAsync"),
        ("rt.create_stream(", "device 0"),
        ("rt.set_device(device)", f"device {device}"),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_I3_leads_from_the_ignored_failure_to_the_timeout(seed):
    _, failed, finding = broken("ignored-allocation", seed, "unchecked_error")
    assert failed == [("aclrtMalloc", 207001), ("aclrtSynchronizeStreamWithTimeout", 507046)]
    assert "207001" in finding.message
    assert_sites(
        finding.sites,
        ("rt.malloc(FAST_WORKSPACE", "fails first"),
        ("download.wait(ready)", "event `ready`"),
        ("download.synchronize(timeout=60)", "times out"),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_I8_names_the_kernel_and_what_it_waited_for(seed):
    outcome, failed, finding = broken("unwritten-flag", seed, "spin_timeout")
    assert failed == [("aclrtSynchronizeStream", 507014)]
    assert "kernel `reduce_when_ready`" in finding.message
    assert "buffer `flag`" in finding.message
    assert_sites(
        finding.sites[:2], ("launch(reduce_when_ready", "launches"), ('name="flag"', "`flag`")
    )
    # The modelled minutes pass in one step, and not by spinning.
    assert outcome.time == pytest.approx(1091, abs=1)
    assert len(outcome.log) < 100


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FIXED)
def test_the_fixed_form_is_clean(name, seed):
    outcome = npusim.run(name, seed=seed, logger=False)
    assert outcome.findings == []
    assert outcome.value == FIXED[name]
