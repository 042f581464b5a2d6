"""Results as text. Whatever an agent or a paper wrote stays text in a terminal and in a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from events.log.store import Table

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDTH = 100


def printable(text: str) -> str:
    """The text with its control characters spelled out, except for tabs and line ends."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def as_json(value: Any) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(value).decode())


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_csv(table: Table) -> str:
    def cell(value: Any) -> str:
        text = "" if value is None else printable(_text(value))
        formula = isinstance(value, str) and text.lstrip(" \t\n").startswith(("=", "+", "-", "@"))
        return f"'{text}" if formula else text

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(cell, row) for row in (table.columns, *table.rows))
    return file.getvalue().removesuffix("\n")


def as_table(table: Table) -> str:
    def cell(value: Any) -> str:
        text = "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else _text(value)
        text = printable(text[: _WIDTH + 1]).replace("\n", "\\n").replace("\t", " ")
        return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"

    def line(cells: Sequence[str]) -> str:
        return "  ".join(text.ljust(width) for text, width in zip(cells, widths, strict=True)).rstrip()

    head, *rows = [[cell(value) for value in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    return "\n".join(map(line, (head, ["-" * width for width in widths], *rows)))


def render(table: Table, form: str) -> str:
    if form != "json":
        return as_csv(table) if form == "csv" else as_table(table)
    # An object cannot hold two columns of one name.
    names = [f"{name}_{at}" if name in table.columns[:at] else name for at, name in enumerate(table.columns)]
    return as_json(Table(names, table.rows).dicts())
