"""One run as the viewer's pages see it. The log's file is open only while a query runs."""

import re
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from events.catalog import decode
from events.log.database import FILE
from events.log.reader import Reader, Record
from events.run import RunStopped
from projections.web.index import QUERIES, Index
from projections.web.routes import NotFound, Request, Response, Site, url

SEARCH_EVENTS, SEARCH_BYTES = 32768, 8 << 20  # the most in one query
_SEARCH_SECONDS, _SEARCHES_KEPT = 0.08, 32


class Found(NamedTuple):
    seq: int  # how far the search has come
    attempts: frozenset[tuple[str, int]]  # each a rollout and its attempt


class Watched:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.reader = name, Reader(folder)
        self._lock = threading.Lock()
        self._stamp = self._files()
        self._index = Index().caught_up(self.reader)
        self._searches: dict[tuple[str, str], Found] = {}

    def index(self) -> Index:
        """Up to date, unless another thread is taking long to make it so."""
        if self._lock.acquire(timeout=0.1):
            try:
                if (stamp := self._files()) is None or stamp != self._stamp:
                    if stamp:  # it may be another log
                        self._searches = {}
                    self._index, self._stamp = self._index.caught_up(self.reader), stamp
            finally:
                self._lock.release()
        return self._index

    def state(self, index: Index) -> str:
        if end := index.end:
            return "stopped" if isinstance(end, RunStopped) else "finished"
        return "running" if self.reader.is_live() else "unfinished"

    def search(self, index: Index, where: str, text: str) -> Found:
        """Reads on for a moment from where the last request stopped, since a log can hold gigabytes."""
        seq, attempts = self._searches.get((where, text), Found(0, frozenset()))
        unescaped = max(re.split(r'["\\\x00-\x1f]', text), key=len)  # JSON holds this part as it is
        stretch = SEARCH_EVENTS
        if where == "transcripts":  # long outputs and token ids make an event ten times as large
            fitting = SEARCH_BYTES * index.seq // (self.reader.folder / FILE).stat().st_size
            stretch = min(stretch, max(fitting, 2048))
        deadline = time.monotonic() + _SEARCH_SECONDS
        while seq < index.seq:
            end = min(seq + stretch, index.seq)
            rows = self.reader.query(QUERIES[f"search_{where}"], seq, end, text, unescaped).rows
            seq, attempts = end, attempts | {(row[0], row[1]) for row in rows}
            if time.monotonic() > deadline:
                break
        kept = list(self._searches.items())[-_SEARCHES_KEPT:]
        self._searches = dict([*kept, ((where, text), Found(seq, attempts))])
        return Found(seq, attempts)

    def _files(self) -> list[tuple[int, int, int]] | None:
        """What changes with the log while it has no writer."""
        if self.reader.is_live():
            return None
        try:
            statuses = [path.stat() for path in sorted(self.reader.folder.glob("events.duckdb*"))]
        except FileNotFoundError:
            return None
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]


class Visit:
    """One request for a page of a run."""

    def __init__(self, site: Site, run: Watched, request: Request) -> None:
        self.site, self.run, self.path = site, run, request.path
        self.query: Mapping[str, str] = request.query
        self.index, self.reader = run.index(), run.reader

    def link(self, *parts: object, **query: object) -> str:
        return url("runs", self.run.name, *parts, **query)

    def here(self, **changes: object) -> str:
        """This page with another query."""
        return self.path + url(**{**self.query, **changes}).removeprefix("/")

    def number(self, name: str, default: int = 0) -> int:
        return whole(text) if (text := self.query.get(name)) else default

    def page(self, template: str, /, status: int = 200, **values: Any) -> Response:
        shared = {"visit": self, "link": self.link, "index": self.index, "state": self.run.state(self.index)}
        return self.site.page(template, status, **shared, **values)

    def records(self, rollout_ids: Sequence[str], where: str, *values: object) -> list[Record[Any]]:
        """Some events of these rollouts. Knowing where they lie spares a scan of the log."""
        rows = [self.index.rows.get(name) for name in rollout_ids]
        table = self.reader.query(
            "SELECT seq, epoch(time), data FROM events WHERE seq BETWEEN ? AND ? "
            f"AND rollout_id IN ({', '.join('?' * len(rows)) or 'NULL'}) AND ({where}) ORDER BY seq",
            min((row.first_seq if row else 0 for row in rows), default=0),
            max((row.last_seq if row else self.index.seq for row in rows), default=0),
            *rollout_ids,
            *values,
        )
        return [Record(seq, moment, decode(data)) for seq, moment, data in table.rows]


def whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,15}", text):
        raise NotFound(f"The address has {text!r} where a whole number belongs.")
    return int(text)
