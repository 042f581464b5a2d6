"""The log as it was at one event: as a run folder, or as Parquet files. The run may be going."""

import contextlib
import datetime
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import duckdb

from events.errors import Stopped
from events.log.blobs import Blobs
from events.log.chain import COLUMNS, GENESIS
from events.log.database import CONFINED, FILE, ROW_GROUP, SCHEMA, STORAGE, quoted
from events.log.reader import Reader, Source
from events.run import LogFormatted
from events.training import BlobsPruned
from projections.views import VIEWS

# DuckDB cannot put a row group on disk, each thread holds some, and a turn with its token ids is 20 KB.
_LIMITS = {"memory_limit": "4GiB", "threads": "2"}


class _Copy:
    def __init__(self, source: Source, connection: duckdb.DuckDBPyConnection) -> None:
        self._source, self.connection = source, connection
        last = connection.execute("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1").fetchone()
        self.seq, self.head = last or (0, GENESIS)

    def catch_up(self) -> None:
        rows = self._source.scan(f"time, {', '.join(COLUMNS)}, hash", self.seq)
        while page := list(itertools.islice(rows, ROW_GROUP)):
            with self.connection.appender("events") as appender:
                appender.append_rows(
                    [(row[0], datetime.datetime.fromisoformat(row[1]), *row[2:]) for row in page]
                )
            self.seq, self.head = page[-1][0], page[-1][-1]

    def store(self, views: Mapping[str, str]) -> None:
        for name, sql in views.items():
            self.connection.execute(f"CREATE VIEW {name} AS {sql}")


@contextlib.contextmanager
def _copy(source: Reader, folder: Path, writable: Sequence[Path] = ()) -> Iterator[_Copy]:
    """A run may come from anyone and holds SQL, so the connection reaches no file outside `writable`."""
    ((version,),) = source.query("SELECT version FROM format").rows
    spill = {"temp_directory": str(folder.absolute() / "spill")}
    with duckdb.connect(config={"autoinstall_known_extensions": False, **_LIMITS, **spill}) as connection:
        try:
            connection.execute(f"ATTACH {quoted(folder / FILE)} AS log ({STORAGE}); USE log")
            connection.execute(f"{SCHEMA.read_text('utf-8')} INSERT INTO format VALUES ({version:d})")
            attached = not source.is_live() and _attach(connection, source.folder / FILE)
            connection.execute("SET allowed_directories = ?", [[str(path.absolute()) for path in writable]])
            connection.execute(CONFINED)
            if attached:  # several times quicker than rows through Python
                connection.execute("INSERT INTO events FROM source.events; DETACH source")
            copy = _Copy(source, connection)
            copy.catch_up()
            yield copy
            connection.execute("CHECKPOINT log")
        except duckdb.Error as error:
            raise Stopped(f"The export cannot be written ({error}).") from None


def _attach(connection: duckdb.DuckDBPyConnection, file: Path) -> bool:
    try:
        connection.execute(f"ATTACH {quoted(file)} AS source (TYPE duckdb, READ_ONLY)")
    except duckdb.IOException:  # a writer has just taken it
        return False
    return True


def copy_run(source: Reader, folder: Path) -> str:
    with _copy(source, folder) as copy:
        _copy_blobs(source.blobs, Blobs(folder / "blobs"))
        # A blob that was pruned meanwhile is gone, so the copy must reach the event that says so.
        while list(source.records(BlobsPruned, after=copy.seq)):
            copy.catch_up()
            _copy_blobs(source.blobs, Blobs(folder / "blobs"))
        formats = [record.event for record in source.records(LogFormatted) if record.seq <= copy.seq]
        copy.store(formats[-1].views if formats else {})
    return f"a run of {copy.seq:,} events, head {copy.head}."


def _copy_blobs(source: Blobs, target: Blobs) -> None:
    target.folder.mkdir(exist_ok=True)
    for path in source.folder.glob("??/*"):
        if re.fullmatch("[0-9a-f]{64}", path.name) and not (copy := target.path(path.name)).exists():
            copy.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # pruned just now
                if path.is_file() and source.is_sound(path.name):
                    shutil.copyfile(path, copy)
                else:
                    path.lstat()
                    raise Stopped(f"{path} is not the blob that it is named for. Run `replica audit`.")


def write_parquet(source: Reader, folder: Path) -> str:
    names = ("events", *VIEWS)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, _copy(source, Path(scratch), [folder]) as copy:
        copy.store(VIEWS)
        for name in names:
            file = quoted(folder / f"{name}.parquet")
            copy.connection.execute(f"COPY {name} TO {file} (COMPRESSION zstd, ROW_GROUP_SIZE {ROW_GROUP})")
    return f"{len(names)} Parquet files, from {copy.seq:,} events."
