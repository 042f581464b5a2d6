"""What a read-only transaction does not stop by itself."""

from collections.abc import Iterator
from typing import Any

import duckdb
import msgspec

from events.errors import BadInput

# Other table functions take checkpoints, change settings or run more SQL.
_HARMLESS = (
    "range",
    "generate_series",
    "unnest",
    "json_each",
    "json_tree",
    "histogram",
    "duckdb_",
    "pragma_",
)


def check_read_only(cursor: duckdb.DuckDBPyConnection, sql: str) -> None:
    # A second statement could commit its way out of the transaction.
    if [statement.type for statement in cursor.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
        raise BadInput("The log is read-only: give exactly one SELECT statement.")
    ((text,),) = cursor.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()
    try:
        tree = msgspec.json.decode(text)
        names = list(_table_functions(tree))
    except (msgspec.DecodeError, RecursionError):
        raise BadInput("The query is nested too deeply, or has a number that is too large.") from None
    if tree["error"]:
        raise BadInput(f"The log is read-only. {tree['error_message']}")
    for name in names:
        if not name.lower().startswith(_HARMLESS):
            raise BadInput(f"`{name}` cannot be used here. Open a finished run's file in DuckDB for that.")


def _table_functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and node.get("type") == "TABLE_FUNCTION":
        yield node["function"]["function_name"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _table_functions(child)
