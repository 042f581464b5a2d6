"""Blocking work on workspaces, off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import anyio.to_thread

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
TURN_SECONDS = 0.03


class Disk:
    """Short jobs take turns: side by side, they spend more on passing the GIL than on their work.

    A job that outlasts its turn goes on beside the next, so a large workspace holds nobody up.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(self, job: Callable[[*Ts], T], *arguments: *Ts) -> T:
        holding = True

        def pass_on() -> None:
            nonlocal holding
            if holding:
                holding = False
                self._turn.release()

        await self._turn.acquire()
        timer = asyncio.get_running_loop().call_later(TURN_SECONDS, pass_on)
        try:
            return await anyio.to_thread.run_sync(job, *arguments)
        finally:
            timer.cancel()
            pass_on()
