"""Group commits, on a thread of their own."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from events.errors import BadInput, Stopped
from events.event import Event
from events.log.blobs import Blobs
from events.log.chain import Entry, entry
from events.log.client import WriterGone
from events.log.reader import Source, when_unlocked
from events.log.server import serve
from events.log.store import QUERY_SECONDS, Store, Table

_LONGEST_REST = 0.04


class Writer(Source):
    """Appends to a store from any thread. All that arrives during one commit shares the next."""

    def __init__(self, store: Store, blobs: Blobs) -> None:
        self.blobs = blobs
        self.watchers: list[Callable[[Sequence[Entry]], None]] = []  # see each entry as it is queued
        self._store = store
        self._arrived = threading.Condition()
        self._queue: list[Entry] = []
        self._next: Future[None] = Future()
        self._refusal: Stopped | None = None
        self._thread = threading.Thread(target=self._commit_all, name="log-writer", daemon=True)
        self._thread.start()

    def submit(self, entries: Sequence[Entry]) -> Future[None]:
        """Queue entries, which are stored together and in order. The future is their commit."""
        with self._arrived:
            if self._refusal:
                raise Stopped(str(self._refusal))
            self._queue += entries
            for watcher in self.watchers:
                watcher(entries)
            self._arrived.notify()
            return self._next

    def append(self, *events: Event) -> None:
        self.commit([entry(event) for event in events])

    def commit(self, entries: Sequence[Entry]) -> None:
        if entries:
            self.submit(entries).result()

    def pages(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Table]:
        return self._store.pages(sql, parameters)

    def query(self, sql: str, *parameters: Any) -> Table:
        """The run's own queries outwait a user's that has taken the memory."""
        deadline = time.monotonic() + 1.5 * QUERY_SECONDS
        while True:
            try:
                return super().query(sql, *parameters)
            except Stopped as error:
                if isinstance(error, WriterGone) or self._refusal or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def wait(self, after: int, types: Sequence[str], seconds: float) -> bool:
        return self._store.wait(after, types, seconds)

    def close(self) -> None:
        """Commit what is queued, and take no more."""
        with self._arrived:
            self._refusal = self._refusal or Stopped("The log was closed.")
            self._arrived.notify()
        self._thread.join()

    def _commit_all(self) -> None:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: self._queue or self._refusal)
                entries, done = self._queue, self._next
                self._queue, self._next = [], Future()
            if not entries:
                return
            try:
                self._store.commit(entries)
            except BaseException as error:
                # Nothing may be stored after a gap, and nobody may be left waiting.
                with self._arrived:
                    self._refusal = Stopped(str(error))
                    done.set_exception(self._refusal)
                    self._next.set_exception(self._refusal)
                if isinstance(error, Stopped):
                    return
                raise
            done.set_result(None)
            # A commit costs milliseconds of CPU whatever it holds, so a busy log lets more gather.
            time.sleep(min(0.002 * (len(entries) - 1), _LONGEST_REST))


@contextlib.contextmanager
def open_writer(folder: Path, views: Mapping[str, str]) -> Iterator[Writer]:
    """Become the one writer of the log in `folder`, making it if need be, and answer on its socket."""
    import fcntl

    from events.log.database import WritableDatabase

    with contextlib.ExitStack() as stack:
        try:
            (folder / "blobs").mkdir(parents=True, exist_ok=True)
            # DuckDB's own lock is dropped when any handle on the file closes, so this one is ours.
            lock = stack.enter_context((folder / ".lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"{folder} is in use by another writer. Wait for it to end, or choose another folder."
            ) from None
        except OSError as error:
            raise BadInput(f"{folder} cannot hold a log: {error.strerror}. Choose another folder.") from None
        database = when_unlocked(folder, lambda: WritableDatabase(folder, views))
        stack.callback(database.close)
        writer = Writer(database, Blobs(folder / "blobs"))
        stack.enter_context(serve(folder, writer, writer.blobs))
        stack.callback(writer.close)
        yield writer
