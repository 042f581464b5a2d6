"""The log as async code and other processes see it: `append`, `follow`, `query` and blobs."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import anyio.to_thread

from events.event import Event
from events.log.chain import entry
from events.log.reader import E, Record, type_names
from events.log.store import Table
from events.log.writer import Writer, open_writer


class Log:
    """Nothing here blocks the event loop, except `blobs` and `writer`, which are for threads."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.blobs = writer.blobs
        self._commit: Future[None] | None = None
        self._committed = asyncio.Event()

    async def append(self, *events: Event) -> None:
        """Return once the events are on disk. Their place in the log is fixed before the first wait."""
        if events:
            await self.durable(self.writer.submit([entry(event) for event in events]))

    async def durable(self, commit: Future[None]) -> None:
        """Wait for what `writer.submit` has just queued."""
        if commit is not self._commit:  # one wake-up of the loop serves all who share a commit
            loop, committed = asyncio.get_running_loop(), asyncio.Event()
            self._commit, self._committed = commit, committed
            commit.add_done_callback(lambda _: loop.call_soon_threadsafe(committed.set))
        await self._committed.wait()
        commit.result()

    async def query(self, sql: str, *parameters: Any) -> Table:
        return await anyio.to_thread.run_sync(self.writer.query, sql, *parameters)

    async def events(self, *kinds: type[E], rollouts: Sequence[str] | None = None) -> list[E]:
        return await anyio.to_thread.run_sync(lambda: self.writer.events(*kinds, rollouts=rollouts))

    async def put(self, data: bytes) -> str:
        return await anyio.to_thread.run_sync(self.blobs.put, data)

    async def get(self, digest: str) -> bytes:
        return await anyio.to_thread.run_sync(self.blobs.get, digest)

    async def follow(self, *kinds: type[E], after: int = 0) -> AsyncIterator[Record[E]]:
        """Every event of these classes past `after`, and then each new one as it is stored."""
        while True:
            look = functools.partial(new_records, self.writer, kinds, after)
            for record in await anyio.to_thread.run_sync(look, abandon_on_cancel=True):
                after = record.seq
                yield record


def new_records(writer: Writer, kinds: Sequence[type[E]], after: int) -> list[Record[E]]:
    """The events past `after`, waiting a moment for one if there is none."""
    return list(writer.records(*kinds, after=after)) if writer.wait(after, type_names(kinds), 0.5) else []


@contextlib.asynccontextmanager
async def open_log(folder: Path, views: Mapping[str, str]) -> AsyncIterator[Log]:
    with open_writer(folder, views) as writer:
        yield Log(writer)
