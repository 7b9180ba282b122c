"""The sweep says `hang`: this server drops a failed batch, and its clients wait for ever.

The server stays up and looks healthy. One bad request costs everyone in its batch their reply.
`inference-server` does it right.

    npusim run inference-server-naive --faults trap
    npusim sweep inference-server-naive
"""

import numpy as np

import npusim

EMBEDDINGS = np.arange(40, dtype="float32").reshape(10, 4)
TOKENS = [3, 1, 4, 5]
MAX_BATCH = 3


@npusim.kernel(duration=100e-6)
def score(embeddings: npusim.In, tokens: npusim.In, scores: npusim.Out):
    scores[:] = embeddings[tokens].sum(axis=1)  # An unknown token fails the whole launch.


async def infer(rt, embeddings, batch):
    async with (
        await rt.to_device([token for token, _ in batch], "int64", name="tokens") as tokens,
        rt.malloc(len(batch), "float32", name="scores") as scores,
        rt.create_stream() as stream,  # Its own stream, so no error is left for the next batch.
    ):
        stream.launch(score, embeddings, tokens, scores)
        await stream.synchronize()
        return (await rt.read_now(scores)).tolist()


async def answer(rt, embeddings, batch):
    try:
        results = await infer(rt, embeddings, batch)
    except npusim.AclError as error:
        print(f"dropping a batch of {len(batch)}: {error.code}")
        return  # The mistake: nobody tells the clients.
    for (_, reply), result in zip(batch, results, strict=True):
        await reply.put(result)


async def serve(rt, requests):
    """A request is a token, and a queue for the reply."""
    rt.set_device(0)
    with await rt.to_device(EMBEDDINGS, name="embeddings") as embeddings:
        while True:
            batch = []
            try:
                while len(batch) < MAX_BATCH:
                    request = await requests.get(timeout=5e-3 if batch else None)
                    if request is None:  # Every client has had its reply.
                        return
                    batch.append(request)
            except TimeoutError:
                pass
            await answer(rt, embeddings, batch)


async def client(rt, requests, token):
    reply = rt.queue()
    await requests.put((token, reply))
    result = await reply.get()
    print(f"token {token}: {result}")
    return result


async def main(rt: npusim.Runtime, *more_tokens):
    requests = rt.queue()
    server = rt.spawn(serve, rt, requests, name="server")
    tokens = [*map(int, more_tokens), *TOKENS]
    clients = [rt.spawn(client, rt, requests, token, name=f"client {token}") for token in tokens]
    results = [await each.join() for each in clients]
    await requests.put(None)
    await server.join()
    return results
