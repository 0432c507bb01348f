import asyncio
import contextlib
import os

import numpy as np
import pytest
from support import fails

import verbena


async def mirror(request, call):
    bulk = bytearray(call.source_length)
    await call.pull(bulk)
    await call.push(bulk)
    return request[::-1]


@contextlib.asynccontextmanager
async def serving(**handlers):
    service = await verbena.rpc.listen("127.0.0.1:0")
    for name, handler in handlers.items():
        service.handle(name, handler)
    served = asyncio.create_task(service.serve())
    yield service
    service.stop(1)
    await served


async def test_python_calls_cpp():
    peer = await asyncio.create_subprocess_exec(os.environ["CPP_PEER"], stdout=asyncio.subprocess.PIPE)
    try:
        client = await verbena.rpc.connect((await peer.stdout.readline()).decode().strip())
        source, into = np.arange(100_000), np.zeros(100_000, int)
        assert await client.call("mirror", b"abc", into=into, source=source) == b"cba"
        assert (into == source).all() and client.stats()["mirror"]["calls"] == 1
    finally:
        peer.kill()
        await peer.communicate()


async def test_cpp_calls_python():
    async with serving(mirror=mirror) as service:
        peer = await asyncio.create_subprocess_exec(os.environ["CPP_PEER"], service.address)
        assert await peer.wait() == 0
        assert service.stats()["mirror"]["bulk_bytes"] == 2 << 20


async def test_a_failure_costs_one_call():
    async with serving(divide=lambda request, call: bytes([6 // request[0]]), text=lambda *_: "text") as service:
        client = await verbena.rpc.connect(service.address)
        for method, code, text in (("divide", "handler_failed", "ZeroDivisionError"),
                                   ("text", "handler_failed", "not str"), ("absent", "unknown_method", "absent")):
            with fails(code) as caught:
                await client.call(method, b"\0")
            assert text in str(caught.value)
        assert await client.call("divide", b"\2") == b"\3"
        await client.close()
        with fails("closed"):
            await client.call("divide")


async def test_cancelling_a_call_cancels_its_handler_and_ends_its_access():
    calls, cancelled = asyncio.Queue(), asyncio.Event()

    async def hang(request, call):
        calls.put_nowait(call)
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with serving(hang=hang) as service:
        client = await verbena.rpc.connect(service.address)
        calling = asyncio.create_task(client.call("hang", into=(into := bytearray(4))))
        call = await calls.get()
        calling.cancel()
        with pytest.raises(asyncio.CancelledError):
            await calling
        await cancelled.wait()
        with fails("ECANCELED"):
            await call.push(b"late")
        assert into == bytes(4)


async def test_a_handlers_exception_is_logged_and_answered_even_if_it_has_no_text(caplog):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    def handler(request, call):
        raise Mute

    async with serving(mute=handler) as service, await verbena.rpc.connect(service.address) as client:
        with fails("handler_failed") as caught:
            await client.call("mute")
    assert "Mute" in str(caught.value) and caplog.records[0].exc_info[0] is Mute


async def test_an_unavailable_server_is_a_connection_error():
    async with serving() as service:
        client = await verbena.rpc.connect(service.address, reconnect_for=0)
    with pytest.raises(ConnectionError):
        await client.call("any")
