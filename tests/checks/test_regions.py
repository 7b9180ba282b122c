"""Two views race exactly when NumPy says that they share a byte."""

import numpy as np
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from tests.checks.common import fill, hazards, look, two_streams

SIZE = 96
LAYOUTS = [
    ("uint8", (96,)),
    ("uint8", (8, 12)),
    ("uint16", (4, 12)),
    ("uint16", (8, 6)),
    ("uint32", (6, 4)),
    ("uint32", (2, 3, 4)),
    ("uint64", (12, 1)),
]


def views(layout):
    return st.tuples(st.just(layout), basic_indices(layout[1], allow_newaxis=True))


any_view = st.sampled_from(LAYOUTS).flatmap(views)
alike_views = st.sampled_from(LAYOUTS).flatmap(lambda each: st.lists(views(each), min_size=2))


def mask(view):
    (dtype, shape), index = view
    data = np.zeros(SIZE, np.uint8)
    data.view(dtype).reshape(shape)[index] = np.iinfo(dtype).max
    return data != 0


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(any_view, min_size=2, max_size=4) | alike_views, st.booleans())
def test_a_read_races_with_the_writes_that_share_a_byte_with_it(chosen, reads_first):
    read, *written = chosen

    async def body(rt):
        (a, b), x = two_streams(rt), await rt.to_device(np.zeros(SIZE, np.uint8))
        steps = [(a, fill, view) for view in written]
        steps.insert(0 if reads_first else len(steps), (b, look, read))
        for stream, kernel, (layout, index) in steps:
            stream.launch(kernel, x.view(*layout)[index])
            await rt.sleep(1e-3)

    shared = any((mask(read) & mask(view)).any() for view in written)
    assert [finding.kind for finding in hazards(body)] == ["race"] * shared
