"""The actor's clock. It stands still while a provider or the engine is down, and every time-out with it."""

import contextlib
import os
import time

from . import kernel
from .reactor import Callback, Reactor

_DEADLINE_FILE = "/run/replica/deadline"


class Clock:
    def __init__(self, reactor: Reactor) -> None:
        self._reactor = reactor
        self._due: dict[Callback, float] = {}
        self._deadline = self._lag = 0.0
        self._held_at: float | None = None
        self._until_next_call = self._is_published = False

    @property
    def time_left(self) -> float:
        return self._deadline - self._now()

    def set_time_left(self, seconds: float) -> None:
        if self._until_next_call:
            self.release(seconds)
        self._deadline = self._now() + seconds
        if self._is_published:
            self.publish()

    def hold(self, until_next_call: bool = False) -> None:
        self._until_next_call = until_next_call
        self._held_at = self._held_at or time.monotonic()
        self._arm()

    def release(self, seconds_left: float) -> None:
        """Time that the engine gives back to the actor is given back to its commands too."""
        self._lag = time.monotonic() - self._now() + max(seconds_left - self.time_left, 0)
        self._held_at, self._until_next_call = None, False
        self.set_time_left(seconds_left)
        self._arm()

    def after(self, seconds: float, callback: Callback) -> None:
        self._due[callback] = self._now() + seconds
        self._arm()

    def cancel(self, callback: Callback) -> None:
        self._due.pop(callback, None)

    def publish(self) -> None:
        """Keep the deadline in a file for commands, from now on."""
        self._is_published = True
        with contextlib.suppress(OSError):
            kernel.write(f"{_DEADLINE_FILE}.new", f"{time.time() + self.time_left:.0f}\n", create=True)
            os.replace(f"{_DEADLINE_FILE}.new", _DEADLINE_FILE)

    def _now(self) -> float:
        return (self._held_at or time.monotonic()) - self._lag

    def _arm(self) -> None:
        if self._due:
            self._reactor.after(1 if self._held_at else min(self._due.values()) - self._now(), self._tick)

    def _tick(self) -> None:
        if self._held_at:
            self.publish()
        for callback in [callback for callback, due in self._due.items() if due <= self._now()]:
            del self._due[callback]
            callback()
        self._arm()
