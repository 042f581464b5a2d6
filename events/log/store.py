"""The three things that the file, its writer and the writer's socket can all do."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from events.log.chain import Entry

QUERY_SECONDS = 120.0


class Table(NamedTuple):
    """A query's result, in the values that JSON has: a time is ISO 8601 text."""

    columns: Sequence[str]
    rows: list[Sequence[Any]]

    def dicts(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def join(pages: Iterable[Table]) -> Table:
    first, *rest = pages
    return Table(first.columns, [row for page in (first, *rest) for row in page.rows])


class Store(Protocol):
    def commit(self, entries: Sequence[Entry]) -> None:
        """Return once all the entries are on disk."""
        ...

    def pages(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Table]:
        """The result of one read-only statement, in one page or more."""
        ...

    def wait(self, after: int, types: Sequence[str], seconds: float) -> bool:
        """Whether, within `seconds`, there is an event past `after` of one of `types` (or of any)."""
        ...
