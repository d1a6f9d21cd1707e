"""One event loop for all of a function's calls, since clients and locks stay bound to the first that they meet.

The worker loads this file under the user's interpreter: standard library only, Python 3.9 or newer.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable
from functools import cache
from typing import Any


class SharedLoop(asyncio.SelectorEventLoop):
    """Runs for good on a thread of its own. Other threads may all drive it as their own, as `run_sync` does."""

    def __init__(self) -> None:
        self._thread = threading.Thread(target=self.run_forever, daemon=True)
        super().__init__()
        self._thread.start()

    def run_until_complete(self, future: Any) -> Any:
        return super().run_until_complete(future) if self.is_running() else wait_for(future, self)

    def is_running(self) -> bool:
        return threading.current_thread() is self._thread and super().is_running()

    async def shutdown_asyncgens(self) -> None:
        """Do nothing, as one call must not end the streams of the others."""

    def close(self) -> None:
        """Do nothing, as other calls still use the loop."""


_one_loop = cache(SharedLoop)
_starting = threading.Lock()


def shared() -> SharedLoop:
    """Return the process's shared loop, which starts when it is first needed."""
    with _starting:
        return _one_loop()


def wait_for(awaitable: Awaitable[Any], loop: asyncio.AbstractEventLoop) -> Any:
    """Run it on a loop that another thread drives, and return its result or raise its error."""
    result, error = asyncio.run_coroutine_threadsafe(_outcome(awaitable), loop).result()
    if error is not None:
        raise error
    return result


async def _outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except (Exception, SystemExit, KeyboardInterrupt) as error:  # the last two would stop the loop
        return None, error
