"""A budget that requests in parallel cannot overdraw."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class Allowance:
    def __init__(self, left: int) -> None:
        self.left = left
        self._held = 0
        self._returned = asyncio.Event()

    @contextlib.asynccontextmanager
    async def hold(self, wanted: int) -> AsyncIterator[int]:
        """Set aside `wanted`, or all that is left once no other request holds any. Spend from `left`."""
        while self._held and self._held + wanted > self.left:
            await self._returned.wait()
        granted = max(min(wanted, self.left), 0)
        self._held += granted
        try:
            yield granted
        finally:
            self._held -= granted
            self._returned.set()
            self._returned = asyncio.Event()
