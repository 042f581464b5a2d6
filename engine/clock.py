"""An actor's own time."""

import contextlib
import time
from collections.abc import Iterator


class Clock:
    """Counts seconds from `start`, except while anything holds it stopped."""

    def __init__(self, start: float = 0.0) -> None:
        self._counted = start
        self._since = time.monotonic()
        self._holders = 0

    @property
    def elapsed(self) -> float:
        return self._counted + (0 if self._holders else time.monotonic() - self._since)

    def charge(self, seconds: float) -> None:
        self._counted += seconds

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._counted = self.elapsed
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            self._since = time.monotonic()
