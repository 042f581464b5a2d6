"""The cost cap."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

import anyio

from events.errors import Stopped
from events.event import Usage
from events.log.chain import COLUMNS, Entry
from events.log.seam import Log
from events.run import ReplyDiscarded

_COST = COLUMNS.index("cost_usd")


class Budget:
    """Enter it around each paid request. At the cap, requests in flight land and no new one starts."""

    def __init__(self, cap: float | None = None, spent: float = 0.0, log: Log | None = None) -> None:
        self._log = log
        self.cap = cap
        self.spent = spent
        self._in_flight = 0
        self._announced = False
        self._at_work = 0  # conversations that have not yet come to rest at the cap

    @classmethod
    async def of(cls, log: Log, cap: float | None) -> "Budget":
        """A budget that counts every cost in the log, past and to come."""
        ((spent,),) = (await log.query("SELECT coalesce(sum(cost_usd), 0) FROM events")).rows
        budget = cls(cap, spent, log)
        log.writer.watchers.append(budget._count)
        return budget

    async def charge(self, usage: Usage, reason: str) -> None:
        """Log the bill of a reply that no other event will hold."""
        if self._log:
            await self._log.append(ReplyDiscarded(reason=reason, usage=usage))

    def _count(self, entries: Sequence[Entry]) -> None:
        self.spent += sum(entry[_COST] or 0 for entry in entries)

    @property
    def _reached(self) -> bool:
        return self.cap is not None and self.spent >= self.cap

    @contextlib.contextmanager
    def conversation(self) -> Iterator[None]:
        """Around a conversation that calls `between_turns`."""
        self._at_work += 1
        try:
            yield
        finally:
            self._at_work -= 1

    async def between_turns(self) -> None:
        """At the cap, wait for the other conversations' tools, so that the stop cuts none short."""
        if self._reached:
            self._at_work -= 1
            if self._at_work and not self._announced:
                self._announced = True
                print("The cost cap is reached. Waiting for the calls in progress.", file=sys.stderr)
            try:
                while self._at_work:
                    await anyio.sleep(0.05)
                await self._stop()
            finally:
                self._at_work += 1

    async def __aenter__(self) -> None:
        if self._reached:
            await self._stop()
        self._in_flight += 1

    async def __aexit__(self, *_: object) -> None:
        self._in_flight -= 1

    async def _stop(self) -> None:
        while self._in_flight:
            await anyio.sleep(0.05)
        raise Stopped(
            f"The run has spent ${self.spent:.2f}, and `max_cost_usd` is {self.cap:g}. "
            "Raise it and run again to go on."
        )
