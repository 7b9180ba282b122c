"""Each stream announces its own halo before it waits for the other's."""

import npusim


@npusim.kernel(duration=20e-6)
def export(tile: npusim.In, halo: npusim.Out):
    halo[:] = tile.max()


@npusim.kernel(duration=20e-6)
def blend(halo: npusim.In, tile: npusim.InOut):
    tile += halo


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        await rt.to_device([[1, 2], [30, 40]], "int32", name="tiles") as tiles,
        rt.malloc((2, 1), "int32", name="halos") as halos,
        rt.create_notify(name="north ready") as north_ready,
        rt.create_notify(name="south ready") as south_ready,
        rt.create_stream(name="north") as north,
        rt.create_stream(name="south") as south,
    ):
        ready = north_ready, south_ready
        for me, stream in enumerate([north, south]):
            stream.launch(export, tiles[me], halos[me])
            stream.record(ready[me])
            stream.wait(ready[1 - me])
            stream.launch(blend, halos[1 - me], tiles[me])
        await rt.synchronize_device()
        return (await rt.read_now(tiles)).tolist()
