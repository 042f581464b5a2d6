"""The views stored in the file are ours, so SQL over them tells the truth about the events."""

import hashlib
from collections.abc import Iterator

import duckdb

from events.catalog import encode
from events.event import Event
from events.log.database import SCHEMA
from events.log.reader import Source
from events.run import LogFormatted
from projections.views import VIEWS

# The digest of each release's views, so that its runs pass for good.
RELEASED = {"pending"}
_VIEWS = "SELECT view_name, sql FROM duckdb_views() WHERE database_name = current_database() AND NOT internal"
_MACROS = (
    "SELECT function_name FROM duckdb_functions() WHERE database_name = current_database() AND NOT internal"
)


class ViewCheck:
    def __init__(self) -> None:
        self._logged: dict[str, str] = {}

    def note(self, event: Event) -> None:
        if isinstance(event, LogFormatted):
            self._logged = event.views

    def problems(self, source: Source) -> Iterator[str]:
        if self._logged != VIEWS and hashlib.sha256(encode(self._logged)).hexdigest() not in RELEASED:
            yield "The views that the log was formatted with are not those of any release."
            return
        with duckdb.connect() as scratch:
            scratch.execute(SCHEMA.read_text("utf-8"))
            for name, sql in self._logged.items():
                scratch.execute(f"CREATE VIEW {name} AS {sql}")
            right = dict(scratch.execute(_VIEWS).fetchall())
        stored = {row[0]: row[1] for row in source.query(_VIEWS).rows}
        for name in self._logged:
            if stored.get(name) != right[name]:
                yield f"The stored view `{name}` is missing or was changed."
        for (name,) in source.query(_MACROS).rows:
            yield f"The file holds a macro, `{name}`, which could change what the views return."
