"""Reading a log, whether or not its run is going."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from events.catalog import TYPE_NAMES, decode
from events.errors import BadInput, Stopped
from events.event import Event
from events.log.blobs import Blobs
from events.log.chain import GENESIS
from events.log.client import Client, WriterGone, connect
from events.log.store import Table, join
from events.log.wire import SOCKET

E = TypeVar("E", bound=Event, covariant=True)
T = TypeVar("T")
PAGE_ROWS, PAGE_BYTES = 16384, 32 << 20


class Record(NamedTuple, Generic[E]):
    seq: int
    time: float  # seconds since 1970
    event: E


class Source:
    """All the ways to read, given `pages`."""

    blobs: Blobs

    def pages(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Table]:
        raise NotImplementedError

    def query(self, sql: str, *parameters: Any) -> Table:
        return join(self.pages(sql, parameters))

    def head(self) -> tuple[int, str]:
        """The last event's `seq` and hash."""
        rows = self.query("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1").rows
        return (rows[0][0], rows[0][1]) if rows else (0, GENESIS)

    def scan(self, columns: str, after: int = 0, last: int | None = None) -> Iterator[Sequence[Any]]:
        """`seq` and these columns of each row up to `last`, or that is there now, a page at a time."""
        end = self.head()[0] if last is None else last

        def page(after: int, size: int) -> list[Sequence[Any]]:
            while after < end:
                where = f"seq > {after} AND seq <= {min(after + size, end)}"
                if rows := self.query(f"SELECT seq, {columns} FROM events WHERE {where} ORDER BY seq").rows:
                    return rows
                ((after,),) = self.query(f"SELECT min(seq) - 1 FROM events WHERE seq > {after}").rows
            return []

        rows = page(after, PAGE_ROWS // 8)
        with ThreadPoolExecutor(1) as ahead:  # DuckDB reads the next page while the caller works on this one
            while rows:
                coming = ahead.submit(page, rows[-1][0], _page_size(rows))
                yield from rows
                rows = coming.result()

    def records(
        self, *kinds: type[E], rollouts: Sequence[str] | None = None, after: int = 0, last: int | None = None
    ) -> Iterator[Record[E]]:
        """Events in order: all of them, or those of these classes and these rollouts."""
        columns, where = "epoch(time), data", f"seq > {after:d}"
        if last is not None:
            where += f" AND seq <= {last:d}"
        values: list[str] = []
        for column, wanted in (("type", type_names(kinds) or None), ("rollout_id", rollouts)):
            if wanted is not None:
                where += f" AND {column} IN ({', '.join('?' * len(wanted)) or 'NULL'})"
                values += wanted
        if kinds or rollouts is not None:
            sql = f"SELECT seq, {columns} FROM events WHERE {where} ORDER BY seq"
            rows = iter(self.query(sql, *values).rows)
        else:
            rows = self.scan(columns, after, last)
        for seq, moment, data in rows:
            try:
                event: Any = decode(data)
            except msgspec.DecodeError as error:
                raise Stopped(f"Event {seq} cannot be read ({error}). Run `replica audit`.") from None
            yield Record(seq, moment, event)

    def events(self, *kinds: type[E], rollouts: Sequence[str] | None = None) -> list[E]:
        return [record.event for record in self.records(*kinds, rollouts=rollouts)]


def _page_size(rows: Sequence[Sequence[Any]]) -> int:
    """How many rows like these make a page. A turn with its token ids is fifty times a usual event."""
    sample = rows[::13]
    size = sum(len(value) for row in sample for value in row if isinstance(value, str)) // len(sample)
    return max(1, min(PAGE_ROWS, PAGE_BYTES // (size + 1)))


def type_names(kinds: Sequence[type[Event]]) -> list[str]:
    return [name for kind, name in TYPE_NAMES.items() if issubclass(kind, tuple(kinds))]


class Reader(Source):
    """Goes through the writer while there is one, and otherwise opens the file for each request."""

    def __init__(self, folder: Path) -> None:
        if not (folder / "events.duckdb").is_file():
            raise BadInput(f"{folder} is not a run: it has no events.duckdb. Name a folder that `run` made.")
        self.folder = folder
        self.blobs = Blobs(folder / "blobs")
        self._client = Client(functools.partial(connect, folder))

    def pages(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Table]:
        yield when_unlocked(self.folder, lambda: self._answer(sql, parameters))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder,)

    def is_live(self) -> bool:
        """Whether a writer has the log now."""
        try:
            return (self.folder / SOCKET).exists() and self._client.wait(0, (), 0)
        except WriterGone:
            return False

    def _answer(self, sql: str, parameters: Sequence[Any]) -> Table:
        if (self.folder / SOCKET).exists():
            with contextlib.suppress(WriterGone):
                return join(self._client.pages(sql, parameters))
        from events.log.database import Database

        with contextlib.closing(Database(self.folder)) as database:
            return join(database.pages(sql, parameters))


def when_unlocked(folder: Path, action: Callable[[], T]) -> T:
    """Readers and a writer that is starting or ending each hold the file for a moment."""
    from events.log.database import Locked

    deadline = time.monotonic() + 20
    while True:
        try:
            return action()
        except Locked as error:
            if time.monotonic() > deadline:
                raise Stopped(f"Another program has the log in {folder} open; close it. {error}") from None
            time.sleep(0.03)
