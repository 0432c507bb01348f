"""Runs the library's loop inside asyncio's, and awaits its operations."""

import asyncio
import os
import threading
import weakref
from time import monotonic
from typing import Any

from ._native import Channel, Client, Listener, Loop, Message, Operation, QueuePair

# Operations that end at once do not suspend their task. After this many seconds of them, asyncio gets a turn.
LONGEST_HOLD = 0.0005


class Driver:
    """Turns a thread's loop whenever it has work. Either a turn is scheduled, or its descriptor is armed."""

    def __init__(self, loop: Loop, host: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.host = host
        self.scheduled_at: float | None = None
        # Callbacks that must run before another operation starts: tasks that have yielded, which keep their order,
        # and cancellations that are owed.
        self.ahead = 0
        host.add_reader(loop.fileno(), self.schedule_turn)

    def schedule_turn(self) -> None:
        if self.scheduled_at is None:
            self.host.call_soon(self.turn)
            self.scheduled_at = monotonic()

    def turn(self) -> None:
        self.scheduled_at = None
        has_work = True  # if a signal's handler raises
        try:
            has_work = self.loop.turn()
        finally:
            if has_work:
                self.schedule_turn()

    async def give_way(self, operation: Operation) -> None:
        self.ahead += 1
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self.schedule_turn()
            self.loop.discard(operation)
            raise
        finally:
            self.ahead -= 1

    def end_of(self, operation: Operation) -> asyncio.Future[None]:
        ended = self.host.create_future()

        def wake() -> None:
            if not ended.done() and not self.host.is_closed():
                ended.set_result(None)

        operation.on_end(wake)
        return ended

    async def wait(self, operation: Operation) -> None:
        task = asyncio.current_task()
        assert task is not None
        earlier = task.cancelling()
        try:
            await self.end_of(operation)
        except asyncio.CancelledError as cancelled:
            await self.cancel(operation)
            try:
                operation.result()
            except OSError as error:
                raise cancelled from error
            self.stay_cancelled(task, min(earlier, task.cancelling() - 1))
        except BaseException:
            operation.cancel()  # Its coroutine is being destroyed. The operation keeps its own buffers.
            raise

    async def cancel(self, operation: Operation) -> None:
        """Ends only when the device has let go of the buffers, however often it is cancelled itself."""
        operation.cancel()
        self.schedule_turn()
        while not operation.has_ended:
            try:
                await self.end_of(operation)
            except asyncio.CancelledError:
                pass

    def stay_cancelled(self, task: asyncio.Task[Any], earlier: int) -> None:
        """An operation that won the race gives its value, or a message would be lost. So the next wait raises."""

        def cancel_again() -> None:
            self.ahead -= 1
            # By leaving its `asyncio.timeout` block, the task has withdrawn the request.
            if task.cancelling() > max(earlier, 0) and task.cancel():
                task.uncancel()  # It is the same request, and counts once.

        self.ahead += 1
        self.host.call_soon(cancel_again)


class Guest:
    """A thread's loop. It outlives each `asyncio.run`, and ends with the thread or the interpreter."""

    def __init__(self, host: asyncio.AbstractEventLoop) -> None:
        self.loop = Loop.open()
        weakref.finalize(self, self.loop.close)
        self.driver = Driver(self.loop, host)


this_thread = threading.local()
os.register_at_fork(after_in_child=lambda: vars(this_thread).clear())


def current_driver() -> Driver:
    host = asyncio.get_running_loop()
    try:
        guest: Guest = this_thread.guest
    except AttributeError:
        guest = this_thread.guest = Guest(host)
    if guest.driver.host is not host:
        guest.driver = Driver(guest.loop, host)
    return guest.driver


async def run(operation: Operation) -> Any:
    """The coroutine that each of the module's awaitable methods gives."""
    driver = current_driver()
    if driver.ahead or (driver.scheduled_at is not None and monotonic() - driver.scheduled_at > LONGEST_HOLD):
        await driver.give_way(operation)
    driver.schedule_turn()
    if not driver.loop.start(operation):
        await driver.wait(operation)
    return operation.result()


async def itself(entered: object) -> object:
    return entered


async def close(opened: Client | Listener | QueuePair, *_raised: object) -> None:
    await opened.close()


async def close_channel(channel: Channel, raised: object, *_details: object) -> None:
    """After an exception the peer must not see an orderly end, and nobody waits for it."""
    await (channel.close() if raised is None else channel.qp.close())


async def next_message(channel: Channel) -> Message:
    message = await channel.recv()
    if message is None:
        raise StopAsyncIteration
    return message
