"""Keep a checkpoint on the host, and roll back to it after an uncorrectable memory error.

A UCE stops the whole device. Aborting and repairing it brings the addresses back, but not what they
held, so everything on the device is loaded again, constants included. In stop mode a failed step
keeps later steps from running, and the same rollback serves for traps and timeouts.

    npusim run checkpoint-rollback --faults uce
"""

import numpy as np

import npusim

# Rows of (x, 1, y) on the line y = 3x - 2, which training has to find.
SAMPLES = np.array([[x, 1, 3 * x - 2] for x in (-1.5, -0.5, 0.5, 1.5)], "float32")
STEPS = 12
CHECKPOINT_EVERY = 4
MAX_ROLLBACKS = 2


@npusim.kernel(duration=200e-6, core="cube")
def train_step(samples: npusim.In, weights: npusim.InOut):
    x, y = samples[:, :2], samples[:, 2]
    weights -= 0.5 * x.T @ (x @ weights - y) / len(y)


async def recover(rt, device):
    """Ask, abort, repair. A repair before the abort is refused."""
    fault = rt.error_verbose(device)
    await rt.abort_device(device)
    if fault.try_repair:
        await rt.repair(device)


async def train(rt, stream, samples, weights):
    saved_step, saved_weights = 0, np.zeros(2, "float32")
    for rollbacks in range(MAX_ROLLBACKS + 1):
        try:
            await rt.memcpy(samples, SAMPLES)  # Never written, but a repair may have lost them.
            await rt.memcpy(weights, saved_weights)
            for step in range(saved_step + 1, STEPS + 1):
                stream.launch(train_step, samples, weights)
                if step % CHECKPOINT_EVERY == 0 or step == STEPS:
                    await stream.synchronize()  # Save only what is known to be good.
                    saved_step, saved_weights = step, await rt.read_now(weights)
                    print(f"checkpoint at step {step}: {saved_weights}")
            break
        except npusim.AclError as error:
            if rollbacks == MAX_ROLLBACKS:
                raise
            print(f"{error.code}: rolling back to step {saved_step}")
            await recover(rt, 0)
    return saved_weights


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    async with (
        rt.malloc(SAMPLES.shape, "float32", name="samples") as samples,
        rt.malloc(2, "float32", name="weights") as weights,
        rt.create_stream(failure_mode="stop") as stream,
    ):
        fitted = await train(rt, stream, samples, weights)
    assert np.allclose(fitted, [3, -2], atol=0.01), f"training ended at {fitted}"
    return fitted
