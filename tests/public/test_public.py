"""What is public stays as it is, grows only on purpose, and is documented."""

import functools
import re
from pathlib import Path

import pytest

import npusim
from npusim.ops import Operator
from tests.public import reference, snapshot
from tests.public.names import public_names

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def lines():
    return snapshot.current()


def test_nothing_public_is_gone_or_changed(lines):
    lost = snapshot.broken(snapshot.FILE.read_text().splitlines(), lines)
    assert not lost, "users' code relies on these"


def test_nothing_is_public_by_accident(lines):
    added = sorted(set(lines) - set(snapshot.FILE.read_text().splitlines()))
    assert not added, "if these are meant to be public, run `python -m tests.public.snapshot`"


@pytest.mark.parametrize(
    ("new", "is_honoured"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=0, *, e=0, c=2)", True),
        ("f(a, b=1, c=2)", True),
        ("g(a, b=1, *, c=2)", False),
        ("f", False),
        ("f(a, b=1)", False),
        ("f(a, b=3, *, c=2)", False),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, b=1, *, c=2) awaited", False),
    ],
)
def test_what_counts_as_a_break(new, is_honoured):
    assert (not snapshot.broken(["f(a, b=1, *, c=2)"], [new])) == is_honoured


def test_every_flag_and_variable_is_in_the_manual(lines):
    text = "".join(page.read_text("utf-8") for page in DOCS.glob("**/*.md"))
    names = re.findall(r"^(?:variable |command .* (?=--))([-\w]+)", "\n".join(lines), re.MULTILINE)
    assert {"--faults", "NPUSIM_SEED"} <= set(names)
    assert [name for name in names if not re.search(rf"{name}(?![-\w])", text)] == []


def test_the_reference_is_current():
    assert (DOCS / "api.md").read_text("utf-8") == reference.page(), "run `make docs`"


def test_every_public_class_and_function_has_a_docstring():
    names = [name for names in public_names().values() for name in names]
    bare = [name.name for name in names if not name.doc and not isinstance(name.value, Operator)]
    for name in names:
        methods = [each for each in name.members if each.parameters is not None]
        bare += [f"{name.name}.{m.name}" for m in methods if not m.doc and m.name != "__call__"]
    assert bare == []


async def idle(rt):
    pass


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("run", []),
        ("Session", ["grace", "kernels", "models"]),
        ("explore", ["logger", "replay", "schedule"]),
        ("sweep", ["logger", "replay"]),
    ],
)
def test_an_entry_point_takes_the_options_that_it_lists_and_no_others(name, refused):
    listed = {
        each.name: set(re.findall(r"(\w+)=", each.parameters or ""))
        for each in public_names()["npusim"]
    }
    assert sorted(listed["run"] - listed[name]) == refused
    call = functools.partial(getattr(npusim, name), *[idle] * (name != "Session"))
    for option in refused:
        with pytest.raises(ValueError, match=f"`{name}` takes no `{option}`: "):
            call(**{option: None})
    for option in sorted(listed[name]):
        with pytest.raises(ValueError, match=f"did you mean '{option}'"):
            call(**{f"{option}_": None})
    result = call(**dict.fromkeys(listed["run"] & listed[name]))
    assert (result.close() if name == "Session" else result).ok


def test_a_kernel_and_a_model_read_as_they_were_declared():
    kernel = npusim.kernel(duration=2e-3, core="cube")(lambda: None)
    assert (kernel.duration, kernel.core) == (2e-3, "cube")
    shapes = {"x": "float32[batch, 3]"}
    model = npusim.model(inputs=shapes, outputs=shapes, batch_sizes=[4, 1])(lambda x: x)
    [x] = model.inputs
    assert (x.name, x.dtype, x.dims, model.largest_batch) == ("x", "float32", (-1, 3), 4)
    assert (x.shape(2), x.nbytes(2)) == ((2, 3), 24)
