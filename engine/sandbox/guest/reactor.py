"""The guest's event loop. Importing asyncio would double the memory of a sandbox."""

import select
import time
from collections.abc import Callable

Callback = Callable[[], None]


class Reactor:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._watchers: dict[int, dict[int, Callback]] = {select.POLLIN: {}, select.POLLOUT: {}}
        self._timers: dict[Callback, float] = {}

    def on_readable(self, descriptor: int, callback: Callback | None) -> None:
        self._watch(descriptor, select.POLLIN, callback)

    def on_writable(self, descriptor: int, callback: Callback | None) -> None:
        self._watch(descriptor, select.POLLOUT, callback)

    def forget(self, descriptor: int) -> None:
        self.on_readable(descriptor, None)
        self.on_writable(descriptor, None)

    def after(self, seconds: float, callback: Callback) -> None:
        self._timers[callback] = time.monotonic() + seconds

    def cancel(self, callback: Callback) -> None:
        self._timers.pop(callback, None)

    def run(self) -> None:
        """A callback may be woken for a descriptor that is not ready, so none of them may block."""
        while True:
            wait = None
            if self._timers:
                wait = 1000 * min(max(min(self._timers.values()) - time.monotonic(), 0), 3600)
            for descriptor, ready in self._poll.poll(wait):
                for event, callbacks in self._watchers.items():
                    if ready & (event | select.POLLHUP | select.POLLERR) and descriptor in callbacks:
                        callbacks[descriptor]()
            for callback in list(self._timers):
                if self._timers.get(callback, float("inf")) <= time.monotonic():
                    del self._timers[callback]
                    callback()

    def _watch(self, descriptor: int, event: int, callback: Callback | None) -> None:
        if callback:
            self._watchers[event][descriptor] = callback
        elif not self._watchers[event].pop(descriptor, None):
            return
        if events := sum(event for event, callbacks in self._watchers.items() if descriptor in callbacks):
            self._poll.register(descriptor, events)
        else:
            self._poll.unregister(descriptor)
