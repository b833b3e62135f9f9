"""An event loop on a thread of its own, which keeps running while the user's code blocks theirs.

`asyncio.run_coroutine_threadsafe` is not enough here, because its future ends as soon as it is cancelled.
Our callers must wait for the coroutine's clean-up, which cancels their job and removes its files.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import uvloop


class Portal:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="asyncmr", daemon=True)
        self._thread.start()

    async def call[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the portal's loop. If cancelled, however often, cancel it and wait for its end."""
        running = _PortalTask(self._loop, work)
        ended = asyncio.wrap_future(running.ended)
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            running.cancel()
            while not ended.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(ended)
            with suppress(asyncio.CancelledError):
                running.task.exception()  # Or asyncio would log it as never retrieved.
            raise
        return running.task.result()

    def block[T](self, work: Coroutine[Any, Any, T]) -> T:
        """`call` for code that is not async. Ctrl-C cancels `work`, and a second one stops the wait."""
        running = _PortalTask(self._loop, work)
        try:
            running.ended.result()
        except KeyboardInterrupt:
            running.cancel()
            running.ended.result()
            with suppress(asyncio.CancelledError):
                running.task.exception()
            raise
        return running.task.result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class _PortalTask[T]:
    """A task on another thread's loop. `task` may be read from this thread once `ended` is done."""

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> None:
        self._loop = loop
        self.ended: Future[None] = Future()
        loop.call_soon_threadsafe(self._start, work)

    def cancel(self) -> None:
        # The loop runs its callbacks in order, so `task` exists by the time that this one runs.
        self._loop.call_soon_threadsafe(lambda: self.task.cancel())

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self.task = self._loop.create_task(work)
        self.task.add_done_callback(lambda _: self.ended.set_result(None))
