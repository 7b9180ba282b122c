"""A process may run any number of scripts, as a large test suite does."""

import npusim

SCRIPT = """
import weakref

import acl
import npusim


class Cycle:
    pass


kept = Cycle()
kept.itself = kept
npusim.left_behind.append(weakref.ref(kept))
acl.init()
"""


def test_what_earlier_runs_left_is_collected(tmp_path, monkeypatch):
    monkeypatch.setattr(npusim, "left_behind", left := [], raising=False)
    (script := tmp_path / "script.py").write_text(SCRIPT)
    for _ in range(40):
        assert npusim.run(script).error is None
    assert len(left) == 40
    assert [ref() for ref in left[:20]] == [None] * 20
