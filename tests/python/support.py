import asyncio
import contextlib

import pytest

import verbena


async def pair(**options):
    listener = await verbena.listen("127.0.0.1:0", **options)
    return await asyncio.gather(verbena.connect(listener.address, **options), listener.accept())


async def channels():
    return await asyncio.gather(*map(verbena.Channel.open, await pair()))


async def started(coroutine):
    """A task whose operation has reached the library, even if it gave way first."""
    task = asyncio.create_task(coroutine)
    for _ in range(4):
        await asyncio.sleep(0)
    return task


@contextlib.contextmanager
def fails(code):
    with pytest.raises(verbena.Error) as caught:
        yield caught
    assert caught.value.code == code
