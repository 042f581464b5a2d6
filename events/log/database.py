"""The DuckDB file."""

import contextlib
import datetime
import functools
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from events.errors import BadInput, Stopped
from events.log.chain import GENESIS, Entry, entry, link
from events.log.guard import check_read_only
from events.log.store import QUERY_SECONDS, Table
from events.run import FORMAT, LogFormatted

FILE = "events.duckdb"
SCHEMA = Path(__file__).with_name("schema.sql")
_EPOCH = datetime.datetime(1970, 1, 1)
_as_json = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
ROW_GROUP = 4096  # small ones keep a checkpoint from stalling commits for seconds
STORAGE = f"ROW_GROUP_SIZE {ROW_GROUP}, STORAGE_VERSION 'v2.0.0'"
CONFINED = "SET enable_external_access = false; SET lock_configuration = true"
MEMORY = "1GiB"  # of the writer, for its cache and for all the queries that go through it
THREADS = 4  # DuckDB would start one for each core, and each needs 125 MB of that memory or more


class Locked(Exception):
    """Another process has the file open."""


def quoted(path: Path) -> str:
    """As an SQL string, for the statements that take no parameter."""
    return "'{}'".format(str(path.absolute()).replace("'", "''"))


def _connect(path: Path, options: str, setup: str = "") -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    try:
        connection.execute(f"ATTACH {quoted(path)} AS log (TYPE duckdb, {options}); USE log; {setup}")
    except duckdb.Error as error:
        connection.close()
        if "Could not set lock" in str(error) or "being used by another process" in str(error):
            raise Locked(str(error)) from None
        raise Stopped(f"{path} cannot be opened as a log: {error}") from None
    return connection


def _as_json_values(rows: list[tuple[Any, ...]], kinds: Sequence[str]) -> list[Sequence[Any]]:
    def is_plain(at: int, kind: str) -> bool:
        if kind == "DOUBLE":
            return all(row[at] is None or math.isfinite(row[at]) for row in rows)
        return kind in ("VARCHAR", "JSON", "INTEGER", "BIGINT", "BOOLEAN")

    plain = all(is_plain(at, kind) for at, kind in enumerate(kinds))  # as when a whole log is read
    return list(map(list, rows) if plain else msgspec.json.decode(_as_json(rows)))


class Database:
    """Read-only access. No query can write, touch another file or change a setting."""

    def __init__(self, folder: Path, options: str = "READ_ONLY", setup: str = "") -> None:
        self._open = functools.partial(_connect, folder / FILE, options, f"{setup} {CONFINED}")
        self._connection = self._open()
        self._running: set[duckdb.DuckDBPyConnection] = set()
        self._admission = threading.Lock()
        try:
            ((version,),) = self._connection.execute("SELECT version FROM format").fetchall()
        except (duckdb.Error, ValueError):
            self.close()
            raise BadInput(f"{folder / FILE} is not a Replica log.") from None
        if version > FORMAT:
            self.close()
            raise BadInput(
                f"{folder} is in log format {version}, and this release reads up to format {FORMAT}. "
                "Upgrade replica-rl to open it."
            )

    def pages(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Table]:
        with self._admission:
            try:
                cursor = self._connection.cursor()
            except duckdb.Error as error:  # a write has failed, and so has opening the file again
                raise Stopped(f"The log cannot be read ({error}). Run again.") from None
            self._running.add(cursor)
        with cursor:
            timer = threading.Timer(QUERY_SECONDS, cursor.interrupt)
            timer.daemon = True
            timer.start()
            try:
                check_read_only(cursor, sql)
                cursor.execute("USE log; BEGIN TRANSACTION READ ONLY")
                description = cursor.execute(sql, parameters).description
                columns, kinds = [c[0] for c in description], [str(c[1]) for c in description]
                while True:
                    rows = cursor.fetchmany(2048)
                    yield Table(columns, _as_json_values(rows, kinds))
                    if len(rows) < 2048:
                        return
            except (duckdb.OutOfMemoryException, duckdb.FatalException):
                raise Stopped(
                    "The query needs more memory than the log can spare. Query a copy of the run."
                ) from None
            except duckdb.InterruptException:
                raise Stopped(f"The query was ended; a query has {QUERY_SECONDS:g} s at most.") from None
            except duckdb.Error as error:
                raise BadInput(f"The query failed. {error}") from None
            finally:
                timer.cancel()
                self._running.discard(cursor)

    @contextlib.contextmanager
    def _without_queries(self) -> Iterator[None]:
        with self._admission:
            deadline = time.monotonic() + 5
            while (running := list(self._running)) and time.monotonic() < deadline:
                for cursor in running:
                    with contextlib.suppress(duckdb.Error):  # it has just ended
                        cursor.interrupt()
                time.sleep(0.005)
            yield

    def close(self) -> None:
        with self._without_queries():
            self._connection.close()


class WritableDatabase(Database):
    """The file, as its one writer has it. `commit` is called from one thread."""

    def __init__(self, folder: Path, views: Mapping[str, str]) -> None:
        if not (folder / FILE).exists():
            partial = folder / f"{FILE}.partial"
            for stale in folder.glob(f"{partial.name}*"):
                stale.unlink()
            with _connect(partial, STORAGE) as connection:
                connection.execute(f"{SCHEMA.read_text()} INSERT INTO format VALUES ({FORMAT})")
            partial.replace(folder / FILE)
        threads = min(os.cpu_count() or 1, THREADS)
        super().__init__(folder, STORAGE, f"SET memory_limit = '{MEMORY}'; SET threads = {threads};")
        self._changed = threading.Condition()
        run = self._connection.execute
        self._latest: dict[str, int] = dict(run("SELECT type, max(seq) FROM events GROUP BY 1").fetchall())
        self._seq = max(self._latest.values(), default=0)
        (self._head,) = run(f"SELECT hash FROM events WHERE seq = {self._seq}").fetchone() or (GENESIS,)
        self._store_views(views)

    def _store_views(self, views: Mapping[str, str]) -> None:
        formatted = entry(LogFormatted(format=FORMAT, views=dict(views)))
        seq = self._latest.get(formatted[0], 0)
        if (
            self._connection.execute(f"SELECT data FROM events WHERE seq = {seq}").fetchone()
            != formatted[1:2]
        ):
            self.commit([formatted], *(f"CREATE OR REPLACE VIEW {name} AS {views[name]}" for name in views))

    def commit(self, entries: Sequence[Entry], *statements: str) -> None:
        micros = time.time_ns() // 1000
        now = _EPOCH + datetime.timedelta(microseconds=micros)
        head, rows, latest = self._head, [], {}
        for seq, columns in enumerate(entries, self._seq + 1):
            head = link(head, (seq, micros, *columns))
            rows.append((seq, now, *columns, head))
            latest[columns[0]] = seq
        try:
            try:
                self._write(rows, statements)
            except duckdb.Error:
                with self._without_queries():  # they may have taken the memory, and the log comes first
                    self._write_again(rows, statements)
        except duckdb.Error as error:
            raise Stopped(f"The log cannot be written ({error}). Free some disk and run again.") from None
        with self._changed:
            self._seq += len(rows)
            self._head = head
            self._latest |= latest
            self._changed.notify_all()

    def _write(self, rows: Sequence[Entry], statements: Sequence[str]) -> None:
        self._connection.begin()
        for statement in statements:
            self._connection.execute(statement)
        with self._connection.appender("events") as appender:
            appender.append_rows(rows)
        self._connection.commit()

    def _write_again(self, rows: Sequence[Entry], statements: Sequence[str]) -> None:
        """Short of memory, DuckDB may leave a transaction open, give up the file, or raise after a commit."""
        self._connection.close()
        self._connection = self._open()
        if not self._connection.execute(f"SELECT seq FROM events WHERE seq > {self._seq}").fetchall():
            self._write(rows, statements)

    def wait(self, after: int, types: Sequence[str], seconds: float) -> bool:
        def arrived() -> bool:
            return max((self._latest.get(name, 0) for name in types), default=self._seq) > after

        with self._changed:
            return self._changed.wait_for(arrived, seconds)
