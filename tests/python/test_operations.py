import asyncio
import errno

import numpy as np
import pytest
from support import channels, fails, pair

import verbena
from verbena import Access


@pytest.mark.parametrize("via", ["rdma_cm", "tcp"])
async def test_a_connection_carries_user_data_and_messages_and_counts_them(via):
    near, far = await pair(via=via, user_data=b"hi", options=verbena.QueuePairOptions(keep_alive=0))
    assert far.user_data.rstrip(b"\0") == b"hi"
    into = bytearray(8)
    assert await asyncio.gather(far.recv_into(into), near.send(b"abc", immediate=7)) == [(3, 7), 3]
    message, _ = await asyncio.gather(far.receive(), near.send(b"de"))
    assert (into[:3], bytes(message), message.immediate) == (b"abc", b"de", None)
    assert near.stats()["send_queue"]["bytes"] == 5
    await near.close()
    assert await far.closed() == "peer_closed"


@pytest.mark.parametrize("size", [0, 8, 5000, 1 << 20])
async def test_what_is_written_is_read_back(size):
    near, far = await pair()
    target, data, back = far.pd.allocate(size + 8, Access.ALL), np.random.default_rng(1).bytes(size), bytearray(size)
    assert await near.write(target.remote().slice(8), data) == size
    assert await near.read(target.slice(8).remote(), back) == size
    assert back == data == bytes(target)[8:]


async def test_atomics_give_the_old_value():
    near, far = await pair()
    word = far.pd.allocate(8, Access.REMOTE_ATOMIC)
    assert await near.fetch_and_add(word.remote(), 5) == 0
    assert await near.compare_and_swap(word.remote(), 5, 2**64 - 1) == 5
    assert bytes(word) == b"\xff" * 8


@pytest.mark.parametrize("kind", ["i2", "i4", "u4", "i8", "u8", ">i4"])
async def test_a_batch_moves_pages_both_ways_and_can_be_repeated(kind):
    near, far = await pair()
    target, source, back = far.pd.allocate(64, Access.ALL), np.arange(8), np.zeros(8, int)
    batch = near.batch()
    batch.write_pages(target.remote(), range(3), source, np.array([5, 0, 2, 0, 7], kind)[::-2], page_size=8)
    batch.read_pages(target.remote(), [2, 0], back, [0, 1], page_size=8)
    for base in (0, 10):
        source += base
        await batch.submit()
        assert (back[:3].tolist(), batch.completed, len(batch)) == ([5 + base, 7 + base, 0], 5, 5)


@pytest.mark.parametrize("pages", [[0, 8], [0, -1], [0, 2**70], np.array([0, -1]), np.array([0, 2**32])])
async def test_a_page_out_of_range_is_refused_before_any_is_posted(pages):
    near, far = await pair()
    target = far.pd.allocate(64, Access.ALL)
    with fails("out_of_bounds"):
        await near.write_pages(target.remote(), pages, b"x" * 64, [0, 1], page_size=8)
    assert await near.read(target.remote(), back := bytearray(64)) == 64 and back == bytes(64)


@pytest.mark.parametrize("pages", [[0.0], np.zeros(1), np.array([True]), np.zeros((1, 1), int), 0])
async def test_pages_that_are_no_list_of_integers_are_refused(pages):
    near, far = await pair()
    with pytest.raises(TypeError):
        near.write_pages(far.pd.allocate(8).remote(), pages, bytes(8), [0], page_size=8)


async def test_page_writes_at_once_and_in_turn_keep_apart_and_let_go_of_their_buffers():
    near, far = await pair()
    target, source = far.pd.allocate(4, Access.ALL), bytearray(b"ab")

    def write(to, page):
        return near.write_pages(target.remote(), [to], source, [page], page_size=1)

    await asyncio.gather(write(0, 0), write(1, 1))
    source[:] = b"cde"
    await write(2, 2)
    source.clear()
    assert bytes(target) == b"abe\0"


async def test_a_grant_holds_its_buffer_until_it_is_revoked():
    near, far = await pair()
    buffer = bytearray(4)
    with await far.lend(buffer, Access.REMOTE_WRITE) as grant:
        remote = verbena.RemoteRegion.deserialize(grant.serialize())
        await near.write(remote, b"lent")
        with pytest.raises(BufferError):
            buffer.append(0)
    buffer.append(0)
    with pytest.raises(verbena.Error):
        await near.write(remote, b"late")
    assert buffer == b"lent\0"


async def test_a_channel_keeps_the_order_of_messages_of_any_size():
    near, far = await channels()
    sent = [np.random.default_rng(size).bytes(size) for size in (0, 1, 70_000, 1 << 20, *range(300))]

    async def send():
        await asyncio.gather(*map(near.send, sent))
        await near.close()

    sender, taken = asyncio.create_task(send()), []
    while message := await far.recv():
        taken.append(message)
    await sender
    assert taken == sent


async def test_errors_are_those_of_sockets_with_the_librarys_text():
    listener = await verbena.listen("127.0.0.1:0")
    address, accepting = listener.address, asyncio.create_task(listener.accept())
    await listener.close()
    with pytest.raises(verbena.Error):
        await accepting
    with pytest.raises(ConnectionRefusedError, match=address) as caught:
        await verbena.connect(address)
    assert (caught.value.errno, caught.value.may_have_taken_effect) == (errno.ECONNREFUSED, False)


async def test_a_closed_connection_gives_connection_errors():
    near, far = await pair()
    await far.close()
    for end, kind in (near, ConnectionResetError), (far, ConnectionAbortedError):
        with pytest.raises(kind) as caught:
            await end.receive()
        assert caught.value.code == "WR_FLUSH_ERR"


async def test_a_range_is_made_only_from_a_handle_and_sliced_only_within_itself():
    near, _far = await pair()
    region = near.pd.allocate(64)
    with pytest.raises(ValueError):
        verbena.RemoteRegion.deserialize(b"this is some other message, and longer")
    with fails("out_of_bounds"):
        region.slice(-1)
    with pytest.raises(TypeError):
        region.__class__ = verbena.QueuePair
