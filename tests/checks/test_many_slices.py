"""The race check stays exact when a buffer is cut into thousands of slices."""

import pytest

import npusim

ROWS = 2_000


@npusim.kernel(duration=1e-6)
def fill(data: npusim.Out):
    data[:] = 1


@npusim.kernel
def look(data: npusim.In):
    pass


@pytest.mark.parametrize(
    ("rows", "races"),
    [
        (slice(0, 1_234), False),
        (slice(1_235, ROWS), False),
        (slice(1_234, 1_235), True),
        (slice(3, ROWS - 3), True),
    ],
)
def test_one_unordered_slice_among_thousands(rows, races):
    async def main(rt):
        rt.set_device(0)
        writer, reader, data = rt.create_stream(), rt.create_stream(), rt.malloc((ROWS, 4))
        for index in range(ROWS):
            writer.launch(fill, data[index * 7 % ROWS])
        await writer.synchronize()
        writer.launch(fill, data[1_234])
        reader.launch(look, data[rows])
        await rt.reset_device(0)

    assert [finding.kind for finding in npusim.run(main).findings] == ["race"] * races
