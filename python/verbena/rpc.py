"""Remote calls with bytes, and bulk data by RDMA. In C++ each is a method from and to `std::vector<std::byte>`."""

import asyncio
import contextvars
import inspect
import logging
import traceback
from collections.abc import Callable
from typing import Literal

from ._native import Call, Client, Domain, Server, listen_server
from ._native import connect_client as connect
from ._options import QueuePairOptions

__all__ = ["Call", "Client", "Handler", "Service", "connect", "listen"]

Handler = Callable[[bytes, Call], object]
"""Gives the reply or an awaitable of it: any buffer, or None for an empty one."""


class Service:
    """A server, from `listen`. Its clients wait until `serve`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._handlers: dict[str, Handler] = {}

    @property
    def address(self) -> str:
        return self._server.address

    @property
    def pd(self) -> Domain:
        return self._server.pd

    def handle(self, method: str, handler: Handler) -> None:
        """Each call is a task of its own. What the handler raises comes back to the caller, with its text."""
        if not isinstance(method, str) or not callable(handler):
            raise TypeError("handle takes a method's name, and a function of the request and the call")
        self._server.add(method)
        self._handlers[method] = handler

    async def serve(self) -> None:
        """Serves until it is stopped or cancelled, once. When this ends, so has every handler."""
        context = contextvars.copy_context()
        answering: dict[Call, asyncio.Task[None]] = {}

        def begin(method: str, request: bytes, call: Call) -> None:
            task = answering[call] = asyncio.create_task(self._answer(method, request, call), context=context.copy())
            task.add_done_callback(lambda _: end(call))

        def end(call: Call) -> None:
            if answering.pop(call).cancelled():
                call._fail(b"the handler was cancelled")

        def abandon(call: Call) -> None:
            if call in answering:
                answering[call].cancel()

        try:
            await self._server.serve(begin, abandon)
        finally:
            if answering:
                await asyncio.wait(answering.values())

    def stop(self, drain: float) -> None:
        """Refuses new calls. `serve` ends when those in flight are answered, or cancelled after `drain` seconds."""
        self._server.stop(drain)

    def stats(self) -> dict[str, dict[str, int]]:
        return self._server.stats()

    async def _answer(self, method: str, request: bytes, call: Call) -> None:
        try:
            reply = self._handlers[method](request, call)
            if inspect.isawaitable(reply):
                reply = await reply
            call._reply(b"" if reply is None else reply)
        except BaseException as error:
            text = "".join(traceback.format_exception_only(type(error), error))
            call._fail(text.strip().encode(errors="replace"))
            if not isinstance(error, Exception):
                raise
            logging.getLogger("verbena.rpc").error("the handler of %r has raised", method, exc_info=error)


async def listen(address: str, *, via: Literal["rdma_cm", "tcp"] = "rdma_cm", pd: Domain | None = None,
                 options: QueuePairOptions | None = None, timeout: float = 10.0) -> Service:
    return Service(await listen_server(address, via=via, pd=pd, options=options, timeout=timeout))
