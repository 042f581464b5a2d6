import functools
import threading

import anyio
import duckdb
import pytest

from events.errors import BadInput, Stopped
from events.log import database, reader, wire
from events.log.chain import entry
from events.log.client import Client, connect
from events.log.reader import Reader
from events.log.seam import open_log
from events.log.writer import open_writer
from events.run import FORMAT, RunFinished, RunStopped
from projections.audit import audit
from projections.views import VIEWS
from tests.joined_log import join_writer


def note(text):
    return RunStopped(reason=str(text))


def notes(source):
    return [event.reason for event in source.events(RunStopped)]


@pytest.fixture
def folder(tmp_path):
    return (
        tmp_path
        / ("a folder's name that is far longer than the address of a unix socket may be " * 2).strip()
    )


@pytest.mark.anyio
async def test_concurrent_appends_keep_their_order_and_share_commits(folder):
    async with open_log(folder, VIEWS) as log, anyio.create_task_group() as group:
        for index in range(2000):
            group.start_soon(log.append, note(index))
    stored = Reader(folder)
    assert notes(stored) == [str(index) for index in range(2000)]
    assert stored.query("SELECT count(DISTINCT time) FROM events").rows[0][0] < 500
    assert audit(stored).ok


@pytest.mark.anyio
async def test_the_event_loop_runs_while_a_commit_is_held_up(folder, monkeypatch):
    release, commit = threading.Event(), database.WritableDatabase.commit
    async with open_log(folder, VIEWS) as log, anyio.create_task_group() as group:
        monkeypatch.setattr(
            database.WritableDatabase, "commit", lambda *args: release.wait(60) and commit(*args)
        )
        group.start_soon(log.append, note("slow"))
        await anyio.sleep(0.05)
        assert await log.events(RunStopped) == []
        release.set()
    assert notes(Reader(folder)) == ["slow"]


@pytest.mark.anyio
async def test_a_follower_gets_old_events_and_then_those_of_another_process(folder):
    async with open_log(folder, VIEWS) as log:
        await log.append(note("old"), RunFinished())
        following = log.follow(RunStopped)
        assert (await anext(following)).event == note("old")
        with join_writer(folder) as other:
            other.append(note("new"))
        assert (await anext(following)).event == note("new")


def test_a_second_writer_is_refused_even_after_the_file_was_copied(folder):
    with open_writer(folder, VIEWS):
        (folder / "events.duckdb").read_bytes()
        with pytest.raises(BadInput, match="in use"), open_writer(folder, VIEWS):
            pass


def test_a_reopened_log_continues_its_chain(folder):
    for index in range(2):
        with open_writer(folder, VIEWS) as writer:
            writer.append(note(index))
    result = audit(Reader(folder))
    assert (result.ok, result.events) == (True, 3)


def test_an_append_that_is_sent_twice_is_stored_once(folder):
    with open_writer(folder, VIEWS) as writer:
        for _ in range(2):
            with connect(folder) as connection:
                wire.send(connection, wire.Commit("worker", 1, [entry(note("once"))]))
                wire.receive(connection)
        Client(functools.partial(connect, folder)).commit([entry(note("another sender"))])
        assert notes(writer) == ["once", "another sender"]


def test_a_query_gives_the_same_through_the_writer_as_from_the_file(folder):
    query = (
        "SELECT seq, time, 1.5, 'nan'::DOUBLE, 2::HUGEINT << 80, {'a': [1]}, range FROM events, range(5000)"
    )
    with open_writer(folder, VIEWS):
        assert Reader(folder).is_live()
        live = Reader(folder).query(query)
    assert not Reader(folder).is_live()
    assert live == Reader(folder).query(query)
    assert live.rows[-1][2:] == [1.5, None, 2**81, {"a": [1]}, 4999]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM events",
        "COMMIT; DELETE FROM events",
        "WITH gone AS (DELETE FROM events RETURNING seq) SELECT * FROM gone",
        "EXPLAIN ANALYZE DELETE FROM events",
        "DROP VIEW rollouts",
        "COPY events TO '{folder}/copy.csv'",
        "SELECT * FROM read_text('{folder}/.lock')",
        "SELECT * FROM read_blob('{folder}/events.duckdb')",
        "SELECT * FROM force_checkpoint()",
        "SELECT * FROM query('FROM force_' || 'checkpoint()')",
        "SELECT * FROM enable_profiling()",
        "SET memory_limit = '1KB'",
        "DETACH log",
        "",
    ],
)
def test_no_query_changes_the_log_or_stops_the_writer(tmp_path, query):
    with open_writer(tmp_path, VIEWS) as writer:
        writer.append(note("before"))
        with pytest.raises(BadInput):
            Reader(tmp_path).query(query.format(folder=tmp_path))
        writer.append(note("after"))
    assert notes(Reader(tmp_path)) == ["before", "after"]
    assert audit(Reader(tmp_path)).ok


def test_an_endless_query_is_ended_while_appends_go_on(folder, monkeypatch):
    monkeypatch.setattr(database, "QUERY_SECONDS", 0.5)
    with open_writer(folder, VIEWS) as writer:
        threading.Timer(0.1, writer.append, [note("meanwhile")]).start()
        with pytest.raises(Stopped, match="at most"):
            Reader(folder).query("SELECT sum(hash(range)) FROM range(20_000_000_000)")
        monkeypatch.undo()
        writer.append(note("after"))
        assert sorted(notes(writer)) == ["after", "meanwhile"]


def test_a_query_that_runs_out_of_memory_costs_no_append(folder, monkeypatch):
    monkeypatch.setattr(database, "MEMORY", "96MiB")
    done = threading.Event()

    def hog():
        for _ in range(5):
            with pytest.raises((BadInput, Stopped)):
                Reader(folder).query("SELECT len(list(md5(range::VARCHAR))) FROM range(8_000_000)")
        done.set()

    with open_writer(folder, VIEWS) as writer:
        (thread := threading.Thread(target=hog)).start()
        count = 0
        while thread.is_alive():
            writer.append(note("x" * 20_000))
            count += 1
        assert done.is_set()
        assert writer.query("SELECT count(*) FROM events").rows == [[count + 1]]


@pytest.mark.parametrize("stored", [True, False], ids=["after the commit", "in the transaction"])
def test_a_write_that_runs_out_of_memory_is_stored_exactly_once(folder, monkeypatch, stored):
    write = database.WritableDatabase._write

    def fail_once(self, *args):
        monkeypatch.undo()
        write(self, *args) if stored else self._connection.begin()
        raise duckdb.OutOfMemoryException

    with open_writer(folder, VIEWS) as writer:
        monkeypatch.setattr(database.WritableDatabase, "_write", fail_once)
        for text in ("once", "next"):
            writer.append(note(text))
        assert Reader(folder).query("SELECT current_setting('enable_external_access')").rows == [[False]]
    assert notes(Reader(folder)) == ["once", "next"]
    assert audit(Reader(folder)).ok


def test_a_machine_with_many_cores_does_not_spread_the_writers_memory_thin(folder, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 192)
    with open_writer(folder, VIEWS) as writer:
        assert writer.query("SELECT current_setting('threads')").rows == [[4]]


def test_large_events_are_read_in_short_pages(folder, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_ROWS", 80)
    monkeypatch.setattr(reader, "PAGE_BYTES", 100_000)
    with open_writer(folder, VIEWS) as writer:
        writer.append(*(note("x" * 20_000) for _ in range(100)))
        pages = []
        query = writer.query
        monkeypatch.setattr(writer, "query", lambda sql: pages.append(query(sql)) or pages[-1])
        assert [row[0] for row in writer.scan("data", after=1)] == list(range(2, 102))
    assert max(len(page.rows) for page in pages) == 10


def test_a_log_of_a_newer_format_is_refused_by_name(folder):
    with open_writer(folder, VIEWS):
        pass
    with duckdb.connect(folder / "events.duckdb") as plain:
        plain.execute("UPDATE format SET version = version + 1")
    with pytest.raises(BadInput, match=f"format {FORMAT + 1}"):
        Reader(folder).head()
    with pytest.raises(BadInput, match=f"format {FORMAT + 1}"), open_writer(folder, VIEWS):
        pass


def test_a_blob_is_named_by_its_content_and_no_name_leaves_the_folder(folder):
    with open_writer(folder, VIEWS) as writer:
        name = writer.blobs.put(b"abc")
        assert name == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        assert writer.blobs.get(name) == b"abc"
        with pytest.raises(BadInput):
            writer.blobs.get("../events.duckdb")
