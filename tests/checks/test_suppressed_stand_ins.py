"""One finding may stand for others with the same fix, but not once it is suppressed."""

import npusim


@npusim.kernel
def fill(data: npusim.Out):
    data[:] = 1


@npusim.kernel
def look(data: npusim.In):
    pass


def errors(main):
    return [finding.kind for finding in npusim.run(main).findings if finding.severity == "error"]


def test_a_suppressed_race_does_not_hide_another():
    async def main(rt):
        rt.set_device(0)
        one, other, data = rt.create_stream(), rt.create_stream(), rt.malloc(4)
        one.launch(fill, data)
        one.launch(look, data)  # npusim: ignore[race]
        other.launch(fill, data)
        await rt.reset_device(0)

    assert errors(main) == ["race"]


def test_a_suppressed_use_after_free_does_not_hide_another():
    async def main(rt):
        rt.set_device(0)
        stream, data = rt.create_stream(), rt.malloc(4)
        stream.launch(fill, data)  # npusim: ignore[use_after_free]
        stream.launch(fill, data)
        rt.free(data)
        rt.malloc(4)
        await rt.reset_device(0)

    assert errors(main) == ["use_after_free"]
