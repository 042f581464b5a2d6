"""Runs async work for a command: on uvloop, stopping cleanly at a signal, and with one clear error."""

import errno
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from events.errors import BadInput, Stopped

T = TypeVar("T")


def launch(work: Callable[[], Awaitable[T]]) -> T:
    async def guarded() -> T:
        async def watch() -> None:
            async for _ in signals:
                raise Stopped("Interrupted. The same command goes on from here.")

        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with anyio.create_task_group() as group:
                group.start_soon(watch)
                result = await work()
                group.cancel_scope.cancel()
        return result

    try:
        return anyio.run(guarded, backend_options={"use_uvloop": True})
    except (ExceptionGroup, OSError) as error:
        raise explain(error) or error from None


def explain(error: BaseException) -> BadInput | Stopped | None:
    """The first cause that a user can act on. None if any cause is a fault of ours, which must show whole."""
    if isinstance(error, BaseExceptionGroup):
        causes = [explain(cause) for cause in error.exceptions]
        return None if None in causes else causes[0]
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Stopped("The disk is full. Free some space and run the same command again.")
    return error if isinstance(error, BadInput | Stopped) else None
