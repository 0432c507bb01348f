"""What python.cpp runs: WORKLOAD SIZE COUNT CORE CORE. Prints the mean nanoseconds of one operation."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable

import numpy as np

import verbena

PAGE = 32 << 10
WORKLOAD = sys.argv[1]
SIZE, COUNT, *CORES = map(int, sys.argv[2:6])


async def timed(once: Callable[[], Awaitable[None]]) -> float:
    for _ in range(COUNT // 10):
        await once()
    start = time.perf_counter_ns()
    for _ in range(COUNT):
        await once()
    return (time.perf_counter_ns() - start) / COUNT


async def accept_channel() -> verbena.Channel:
    listener = await verbena.listen("127.0.0.1:0")
    print(listener.address, flush=True)
    return await verbena.Channel.open(await listener.accept())


async def lend_pages() -> None:
    channel = await accept_channel()
    cache = channel.qp.pd.allocate(2 * SIZE, verbena.Access.ALL)
    await channel.send(cache.serialize())
    await channel.recv()


async def write_pages(address: str) -> float:
    qp = await verbena.connect(address)
    channel = await verbena.Channel.open(qp)
    remote = verbena.RemoteRegion.deserialize(await channel.recv())
    pages = SIZE // PAGE
    to, taken = (np.random.default_rng(seed).permutation(2 * pages)[:pages] for seed in (1, 2))
    cache = np.arange(2 * pages, dtype=np.uint32).repeat(PAGE // 4).reshape(2 * pages, -1)
    source = qp.pd.register(cache)
    mean = await timed(lambda: qp.write_pages(remote, to, source, taken, page_size=PAGE))
    sink = np.empty_like(cache)
    await qp.read(remote, sink)
    assert (sink[to] == cache[taken]).all()
    await channel.close()
    return mean


async def echo_messages() -> None:
    channel = await accept_channel()
    while message := await channel.recv():
        await channel.send(message)


async def ping_channel(address: str) -> float:
    channel = await verbena.Channel.open(await verbena.connect(address))
    ping = b"Z" * SIZE

    async def once() -> None:
        await channel.send(ping)
        assert await channel.recv() == ping

    mean = await timed(once)
    await channel.close()
    return mean


async def echo_stream() -> None:
    accepted: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    reader, writer = await accepted.get()
    while data := await reader.read(SIZE):
        writer.write(data)


async def ping_stream(port: str) -> float:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(port))
    ping = b"Z" * SIZE

    async def once() -> None:
        writer.write(ping)
        assert await reader.readexactly(SIZE) == ping

    mean = await timed(once)
    writer.close()
    return mean


async def main() -> None:
    serve, measure = {"pages": (lend_pages, write_pages), "channel": (echo_messages, ping_channel),
                      "streams": (echo_stream, ping_stream)}[WORKLOAD]
    is_server = sys.argv[-1] == "serve"
    os.sched_setaffinity(0, {CORES[is_server]})
    if is_server:
        return await serve()
    server = await asyncio.create_subprocess_exec(sys.executable, *sys.argv, "serve", stdout=asyncio.subprocess.PIPE)
    assert server.stdout is not None
    print(await measure((await server.stdout.readline()).decode().strip()))
    assert await server.wait() == 0


asyncio.run(asyncio.wait_for(main(), 120))
