import mmap

import numpy as np
import pytest
from support import channels, pair, started

import verbena


class Tensor:
    """Offers DLPack alone."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


async def test_each_kind_of_buffer_is_registered_in_place():
    near, far = await pair()
    source, array = far.pd.register(b"12345678", verbena.Access.REMOTE_READ), np.zeros((2, 2), np.uint16)
    of_another_domain = far.pd.allocate(8)
    for buffer in (bytearray(8), mmap.mmap(-1, 8), np.zeros(2, [("Odd", "i4")]), of_another_domain, Tensor(array)):
        await near.read(source.remote(), near.pd.register(buffer))
        assert bytes(array if isinstance(buffer, Tensor) else buffer) == b"12345678"
    assert await near.read(source.remote(), of_another_domain) == 8


@pytest.mark.parametrize("buffer, kind, text", [
    (b"constant", BufferError, "read-only"), (np.zeros(8)[::2], BufferError, "contiguous"),
    (np.zeros((2, 2)).T, BufferError, "contiguous"), (Tensor(np.zeros(8)[::2]), BufferError, "contiguous"),
    (np.array([None]), TypeError, "objects"), ("text", TypeError, "not str"), (None, TypeError, "not NoneType")])
async def test_an_unfit_buffer_is_refused_at_the_call(buffer, kind, text):
    near, far = await pair()
    remote = far.pd.allocate(64, verbena.Access.ALL).remote()
    for use in (near.pd.register, near.recv_into, lambda into: near.read(remote, into)):
        with pytest.raises(kind, match=text):
            use(buffer)
    assert not any(near.stats()["recv_queue"].values())


async def test_a_buffer_is_held_for_just_as_long_as_its_operation():
    near, far = await channels()
    buffer = bytearray(4)
    receiving = await started(far.recv_into(buffer))
    with pytest.raises(BufferError):
        buffer.clear()
    await near.send(b"held")
    assert (await receiving, buffer) == (4, b"held")
    buffer.clear()


async def test_an_array_whose_type_has_no_buffer_format_is_bytes_too():
    near, far = await channels()
    dates = np.arange(4).astype("datetime64[s]")
    await near.send(dates)
    assert await far.recv() == dates.tobytes()
    with pytest.raises(ValueError):
        near.send(np.zeros(1, [("when", "datetime64[s]"), ("what", object)]))
