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
RELEASED = {"2fa1ec9c61a6fbf205d35b3ad7c8701bdcbf76caec4e28a7526ccdf6f5ececa3"}
# Named in full, since a macro in the file could stand in for a bare name.
_OURS = "WHERE database_name = 'log' AND NOT internal"
_VIEWS = f"SELECT view_name, sql FROM system.main.duckdb_views() {_OURS}"
_MACROS = f"SELECT function_name FROM system.main.duckdb_functions() {_OURS}"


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
            scratch.execute(f"ATTACH ':memory:' AS log; USE log; {SCHEMA.read_text('utf-8')}")
            for name, sql in self._logged.items():
                scratch.execute(f"CREATE VIEW {name} AS {sql}")
            right = dict(scratch.execute(_VIEWS).fetchall())
        stored = {row[0]: row[1] for row in source.query(_VIEWS).rows}
        for name in self._logged:
            if stored.get(name) != right[name]:
                yield f"The stored view `{name}` is missing or was changed."
        for (name,) in source.query(_MACROS).rows:
            yield f"The file holds a macro, `{name}`, which could change what the views return."
