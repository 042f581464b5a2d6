"""Deletes what the rule in `projections.pruning` lets go, after saying so in the log."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

import anyio
from msgspec.structs import replace

from events.catalog import TYPE_NAMES, decode
from events.conversation import ConversationEvent
from events.event import Event
from events.log.reader import type_names
from events.log.seam import Log
from events.rollout import GroupPlanned
from events.training import BlobsPruned
from events.workspace import File, read_manifest
from projections.pruning import KINDS, Holdings

PAGE = 100_000
_NEWS = Path(__file__).with_suffix(".sql").read_text("utf-8")


class Pruner:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._holdings = Holdings(self._files_of)
        self._read = 0
        self._planned: dict[str, float] = {}
        self._time = 0.0
        self._size_of = functools.lru_cache(1 << 20)(self._size)
        self._turn = anyio.Lock()

    async def prune(self, upto: int) -> None:
        """By the log as far as event `upto`, which the engine must have acted on."""
        async with self._turn:
            events = await anyio.to_thread.run_sync(self._due, upto)
            await self._log.append(*events)
            for event in events:
                self._holdings.apply(event)
                await anyio.to_thread.run_sync(self._delete, event.digests)

    def _due(self, upto: int) -> list[BlobsPruned]:
        kinds = type_names([*KINDS, *(kind for kind in TYPE_NAMES if kind.blobs is not Event.blobs)])
        resumed = not self._read
        while self._read < upto:
            after, self._read = self._read, min(self._read + PAGE, upto)
            found = self._log.writer.query(_NEWS, after, self._read, kinds, type_names([ConversationEvent]))
            for self._time, data in found.rows:
                self._holdings.apply(event := decode(data))
                if isinstance(event, GroupPlanned):
                    self._planned[event.group] = self._time
        if resumed:  # a crash may have come between an event and its deletions
            self._delete(self._holdings.gone)
        events = (
            replace(event, digests=tuple(self._old(event.digests)))
            for event in self._holdings.excess(self._size_of)
        )
        return [event for event in events if event.digests]

    def _old(self, digests: Iterable[str]) -> Iterable[str]:
        """A blob that was stored or found since an open group began may be about to be named."""
        before = min((self._planned[group] for group in self._holdings.open), default=self._time)
        for digest in digests:
            with contextlib.suppress(FileNotFoundError):
                if self._log.blobs.path(digest).stat().st_mtime < before:
                    yield digest

    def _delete(self, digests: Iterable[str]) -> None:
        for digest in self._old(digests):
            self._log.blobs.path(digest).unlink(missing_ok=True)

    def _size(self, digest: str) -> int:
        path = self._log.blobs.path(digest)
        return path.stat().st_size if path.exists() else 0

    def _files_of(self, manifest: str) -> list[File]:
        return read_manifest(self._log.blobs.get(manifest))
