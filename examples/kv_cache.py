"""Moves one request's pages of a KV cache from a prefill process to a decode process, under a deadline.

verbena run python3 examples/kv_cache.py
"""

import asyncio
import sys

import numpy as np

import verbena

PAGE = 32 << 10
PAGES = 256


async def prefill(address: str) -> None:
    qp = await verbena.connect(address)
    channel = await verbena.Channel.open(qp)
    cache = np.zeros((PAGES, PAGE // 2), np.float16)
    registered = qp.pd.register(cache)  # once: it is slow on a NIC

    theirs = verbena.RemoteRegion.deserialize(await channel.recv())
    their_pages = np.frombuffer(await channel.recv(), np.uint32)
    my_pages = np.arange(len(their_pages)) * 2
    cache[my_pages] = np.arange(1, len(my_pages) + 1)[:, None]
    await qp.write_pages(theirs, their_pages, registered, my_pages, page_size=PAGE)
    await channel.send(b"done")
    await channel.recv()


async def decode() -> None:
    listener = await verbena.listen("127.0.0.1:0")
    peer = await asyncio.create_subprocess_exec(sys.executable, __file__, listener.address)
    async with asyncio.timeout(30):
        qp = await listener.accept()
        channel = await verbena.Channel.open(qp)
    region = qp.pd.allocate(PAGES * PAGE)
    cache = np.frombuffer(region, np.float16).reshape(PAGES, -1)
    free_pages = np.random.default_rng(1).permutation(PAGES)[:100].astype(np.uint32)

    # A deadline alone would not stop a late peer from writing to pages that have been reused. Revoking its key does.
    with await qp.lend(region, verbena.Access.REMOTE_WRITE) as grant:
        async with asyncio.timeout(5):
            await channel.send(grant.serialize())
            await channel.send(free_pages)
            assert await channel.recv() == b"done"

    assert (cache[free_pages] == np.arange(1, 101)[:, None]).all()
    print(f"{len(free_pages)} pages of {PAGE >> 10} KiB arrived")
    await channel.close()
    sys.exit(await peer.wait())


if __name__ == "__main__":
    asyncio.run(prefill(sys.argv[1]) if sys.argv[1:] else decode())
