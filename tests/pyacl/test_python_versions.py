"""What differs between versions of Python: `threading`, and so the tokens of pyACL scripts."""

import sys

import pytest

import npusim
from tests.pyacl.test_scripts import kinds, own_folder, script, write  # noqa: F401

OURS = "{}.{}".format(*sys.version_info)


def as_made_by(token, version):
    """The token that another Python would have made of the same run. "" is for an old npusim."""
    ending = "_" + OURS.replace(".", "")
    assert token.endswith(ending)
    return token.removesuffix(ending) + f"_{version.replace('.', '')}" * bool(version)


@pytest.mark.parametrize("version", [OURS, "3.99", ""])
def test_a_token_that_holds_replays_without_a_word(version):
    token = npusim.run(script("acl.rt.reset_device(0)"), seed=3).replay
    again = npusim.run("app.py", replay=as_made_by(token, version))
    assert (again.findings, again.replay) == ([], token)


@pytest.mark.parametrize("version", [OURS, "3.99", ""])
def test_a_token_that_does_not_hold_says_if_python_is_why(version):
    token = as_made_by(npusim.run(script("pass"), seed=3).replay, version)
    (finding,) = npusim.run(script("acl.rt.reset_device(0)"), replay=token).findings
    assert finding.kind == "replay_diverged"
    assert (f"Python 3.99, and this is {OURS}" in finding.message) == (version == "3.99")
    assert ("PYTHONHASHSEED=0" in finding.fix) == (version != "3.99")


def test_a_scenarios_token_names_no_version():
    assert "_" not in npusim.run(write("s.py", "async def main(rt): pass"), seed=3).replay


@pytest.mark.skipif(sys.version_info < (3, 14), reason="these are new in Python 3.14")
def test_threading_of_3_14():
    body = """
        import contextvars, threading
        condition, name = threading.Condition(), contextvars.ContextVar("name")
        with condition:
            assert condition.locked()
        assert not condition.locked()
        name.set("main's")
        context = contextvars.copy_context()
        thread = threading.Thread(target=lambda: name.set(name.get() + "!"), context=context)
        thread.start(), thread.join()
        assert context[name] == "main's!" and "stopped" in repr(thread)
    """
    assert kinds(npusim.run(script(body))) == []
