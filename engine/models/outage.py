"""Waiting out a provider's failures, together."""

import random
import sys
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from engine.models.seam import Rejected, Unavailable
from events.errors import Stopped
from events.settings import ModelSettings, seconds
from projections.terminal import printable

T = TypeVar("T")
STRIKES = 10  # failures of one request, each after the server had served another, before it is given up
DOUBT = 120.0  # seconds for which such a request is tried all the same: the server may be half well
FIRST_CONTACT = 30.0  # seconds of patience with a server that has never been reached


class Outage:
    """The retries of all requests to one model. A rate limit or a dead server holds them all back."""

    def __init__(self, settings: ModelSettings, canary: Callable[[], Awaitable[object]]) -> None:
        self._settings = settings
        self._canary = canary  # a trivial request, which tells a broken server from a request that breaks it
        self._patience = seconds(settings.patience)
        self._resume_at = 0.0
        self._last_success = 0.0
        self._last_notice = float("-inf")

    async def endure(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = strikes = 0
        first_failure = last_failure = 0.0
        while True:
            while (wait := self._resume_at - time.monotonic()) > 0:
                await anyio.sleep(wait + random.uniform(0, min(wait, 4) / 4))
            others_served = failures and self._last_success > last_failure
            try:
                result = await attempt()
            except Unavailable as error:
                last_failure = time.monotonic()
                first_failure = first_failure or last_failure
                failures += 1
                strikes += bool(error.suspect and others_served)
                if strikes >= STRIKES and last_failure - first_failure > min(DOUBT, self._patience / 4):
                    raise Rejected(f"the server fails on this request and serves others: {error}") from None
                await self._back_off(error, failures, last_failure - first_failure)
            else:
                self._last_success = time.monotonic()
                return result

    async def _back_off(self, error: Unavailable, failures: int, waited: float) -> None:
        now, model = time.monotonic(), self._settings.model
        never_reached = not self._last_success and "cannot be reached" in str(error)
        if waited + (error.retry_after or 0) > min(self._patience, FIRST_CONTACT if never_reached else 1e9):
            raise Stopped(
                f"{model} has failed for {waited:.0f} s ({error}). "
                "Check its server and `base_url`, and run again."
            )
        if failures > 1 and now - self._last_notice > 60:
            self._last_notice = now
            print(printable(f"Waiting for {model}, with the clocks stopped: {error}"), file=sys.stderr)
        # However short the patience, it has room for all of a request's strikes.
        longest = min(max(2, waited / 8), 30, self._patience / 64)
        delay = max(error.retry_after or 0, min(0.125 * 2 ** min(failures, 8), longest))
        if not error.suspect or error.retry_after:
            self._resume_at = max(self._resume_at, now + delay)
            return
        await anyio.sleep(delay * random.uniform(1, 1.25))
        if failures >= 5 and self._last_success < now:
            try:
                await self._canary()
            except (Unavailable, Rejected):
                return
            self._last_success = time.monotonic()
