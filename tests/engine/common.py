"""Kernels, programs and look-ups that the tests of the engine and the front end share."""

import linecache

import npusim


@npusim.kernel
def nop():
    pass


@npusim.kernel(duration=lambda seconds: seconds)
def busy(seconds):
    pass


@npusim.kernel(duration=50e-6)
def inc(counter: npusim.InOut):
    counter += 1


def open_stream(rt, **options):
    rt.set_device(0)
    return rt.create_stream(**options)


async def code_of(call):
    """The code that an awaited call returns."""
    try:
        await call
    except npusim.AclError as error:
        return error.code
    return npusim.Code.SUCCESS


async def workers(rt):
    """Three threads, each with a stream and a counter. Gives the order of their callbacks."""
    rt.set_device(0)
    order = []

    async def work(context, name):
        rt.set_context(context)
        async with rt.create_stream(name=name) as stream:
            with await rt.to_device([0], "int32") as counter:
                for _ in range(3):
                    stream.launch(inc, counter)
                    stream.host_func(order.append, name)
                    await code_of(stream.synchronize())

    for thread in [rt.spawn(work, rt.context, name, name=name) for name in "abc"]:
        await thread.join()
    return "".join(order)


def result(main, *args, **options):
    """What `main` returns, in a run that must be ok."""
    outcome = npusim.run(main, *args, **options)
    outcome.check()
    return outcome.value


def kinds(outcome):
    return [finding.kind for finding in outcome.findings]


def only(outcome, kind):
    """The run's one finding of this kind."""
    assert kinds(outcome).count(kind) == 1, "\n".join(map(str, outcome.findings))
    return outcome.findings[kinds(outcome).index(kind)]


def source(where):
    """The text of the line that a site or record names."""
    return linecache.getline(where.file, where.line).strip()


def sites(finding):
    return [(source(site), site.what) for site in finding.sites]
