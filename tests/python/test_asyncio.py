import asyncio
import contextlib
import random
import threading
import time

import pytest
from support import channels, pair, started

import verbena


async def test_a_timeout_spares_a_channel():
    near, far = await channels()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await far.recv()
    await near.send(b"later")
    assert await far.recv() == b"later"


async def test_timeouts_at_any_moment_lose_no_message():
    near, far = await channels()
    choose = random.Random(1).choice
    sent, taken = [bytes([number]) * choose([1, 400, 100_000]) for number in range(200)], []

    async def send():
        for message in sent:
            await near.send(message)

    sending = asyncio.create_task(send())
    while len(taken) < len(sent):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(choose([0, 1e-5])):
                taken.append(await far.recv())
    await sending
    assert taken == sent


async def test_a_cancelled_receive_ends_only_once_the_device_has_let_go():
    near, far = await pair()
    receiving = await started(far.recv_into(buffer := near.pd.allocate(1 << 20)))
    while not receiving.done():
        receiving.cancel()
        await asyncio.sleep(0)
    assert receiving.cancelled() and far.stats()["recv_queue"]["in_flight"] == 0 and not any(bytes(buffer))


@pytest.mark.parametrize("by_timeout", [False, True])
async def test_an_operation_that_beats_its_cancellation_gives_its_value(by_timeout):
    # The send cannot complete until the peer receives, which it does within the grace.
    near, far = await pair(options=verbena.QueuePairOptions(grace=20))
    seen = []

    async def send():
        async with asyncio.timeout(0.01 if by_timeout else None):
            seen.append(await near.send(b"won"))
        await asyncio.sleep(0.001)
        seen.append("went on")

    sending = await started(send())
    if not by_timeout:
        sending.cancel()
    while not sending.cancelling():
        await asyncio.sleep(0.001)
    assert await far.receive() == b"won"
    await asyncio.wait([sending])
    assert (seen, sending.cancelled()) == (([3, "went on"], False) if by_timeout else ([3], True))


async def test_operations_that_end_at_once_do_not_starve_a_timeout():
    near, far = await pair()
    target = far.pd.allocate(8, verbena.Access.ALL)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            for _ in range(1_000_000):
                await near.write(target.remote(), b"x")


async def test_an_idle_loop_sleeps_and_has_no_thread():
    near, far = await channels()
    before = time.thread_time()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(far.recv(), 0.3)
    assert time.thread_time() - before < 0.05 and threading.active_count() == 1


def test_objects_outlive_an_event_loop_but_stay_on_their_thread():
    near, far = asyncio.run(channels())
    asyncio.run(near.send(b"again"))
    assert asyncio.run(asyncio.wait_for(far.recv(), 30)) == b"again"

    async def elsewhere():
        await asyncio.to_thread(lambda: asyncio.run(near.send(b"no")))

    with pytest.raises(RuntimeError, match="another thread"):
        asyncio.run(elsewhere())


async def cancelled_as_it_gives_way(coroutine):
    driver = verbena._driver.current_driver()
    driver.ahead += 1
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    driver.ahead -= 1
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    return caught


async def test_an_operation_that_is_cancelled_before_it_starts_lets_go_of_its_buffer():
    near, _far = await pair()
    data = bytearray(8)
    caught = await cancelled_as_it_gives_way(near.send(data))
    data.clear()
    assert caught.traceback and near.stats()["send_queue"]["operations"] == 0


async def test_a_close_that_is_cancelled_before_it_starts_still_closes():
    near, far = await channels()
    await cancelled_as_it_gives_way(near.close())
    assert await far.qp.closed() == "peer_closed"


async def test_async_with_closes_a_channel_in_order_unless_its_block_raises():
    async def send(channel, raises):
        with contextlib.suppress(KeyError):
            async with channel:
                await channel.send(b"one")
                if raises:
                    raise KeyError

    async def take_all(channel):
        async with channel:
            return [bytes(message) async for message in channel]

    near, far = await channels()
    assert await asyncio.gather(send(near, False), take_all(far)) == [None, [b"one"]]
    near, far = await channels()
    await send(near, True)
    with pytest.raises(ConnectionError):
        await take_all(far)
