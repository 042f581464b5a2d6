"""The `--papers` table: each paper's year, topic and split."""

import csv
import difflib
import re
from pathlib import Path
from typing import Any

from engine.tables import read_text
from engine.tasks import paper_key, split_key, tidy
from events.errors import BadInput

Table = dict[str, dict[str, Any]]  # keys of task.toml, by `paper_key`
_COLUMNS = ("paper", "year", "topic", "split")
_NAMES = re.compile(r'(^|[,;\t])[" ]*paper[" ]*([,;\t]|$)', re.I)


def _header(path: Path, cells: list[str]) -> list[str]:
    names = [cell.lower() for cell in cells]
    for name in filter(None, names):
        if names.count(name) > 1 and name in _COLUMNS:
            raise BadInput(f"{path} has two columns named `{name}`. Keep one.")
        if near := difflib.get_close_matches(name, set(_COLUMNS) - set(names), 1, 0.7):
            raise BadInput(f"{path} has a column `{name}`. Name it `{near[0]}`.")
    if "paper" not in names or not set(names) & set(_COLUMNS[1:]):
        raise BadInput(f"{path} needs a first row that names its columns: paper, and year, topic or split.")
    return names


def _facts(row: dict[str, str], where: str) -> dict[str, Any]:
    """Only those whose cell is filled."""
    facts: dict[str, Any] = {}
    if row.get("year"):
        if not (year := re.fullmatch(r"([12]\d{3})([.,]0+)?", row["year"])):
            raise BadInput(f"{where}: the year is {row['year']!r}. Write four digits, such as 2014.")
        facts["year"] = int(year[1])
    if row.get("topic"):
        facts["topic"] = row["topic"]
    if row.get("split"):
        facts["split"] = split_key(row["split"])
        if not re.fullmatch(r"[\w -]+", facts["split"]):
            raise BadInput(f"{where}: the split is {row['split']!r}. Write a word, such as train or test.")
    return facts


def read_table(path: Path) -> Table:
    """Other columns are the user's own."""
    lines = [f"{line}\n" for line in read_text(path).split("\n")]
    # A title may stand above the columns' names.
    start = next((index for index, line in enumerate(lines) if _NAMES.search(line)), 0)
    delimiter = max(",;\t", key="".join(lines[start : start + 1]).count)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(start + reader.line_num, [*map(tidy, cells)]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise BadInput(f"{path}, line {start + reader.line_num}: {error}. Check its quotes.") from None
    names = _header(path, rows[0][1] if rows else [])
    table: Table = {}
    topics: dict[str, str] = {}  # as each was first spelt
    for number, cells in rows[1:]:
        row, where = dict(zip(names, cells, strict=False)), f"{path}, line {number}"
        if any(cells[len(names) :]):
            raise BadInput(f"{where}: the cells do not fit the columns. Check its commas and quotes.")
        if not row.get("paper"):
            raise BadInput(f"{where}: `paper` is empty. Give the PDF's name.")
        if topic := row.get("topic"):
            row["topic"] = topics.setdefault(topic.casefold(), topic)
        facts = _facts(row, where)
        if table.setdefault(paper_key(re.split(r"[/\\]", row["paper"])[-1]), facts) != facts:
            raise BadInput(f"{where}: {row['paper']} has another row with other values. Keep one.")
    return table


def unused_rows(path: Path, table: Table, given: set[str], known: set[str]) -> list[str]:
    """The rows that name no paper. A misspelt one is an error, or its paper would land in the wrong split."""
    unused, rowless = sorted(table.keys() - given - known), given - table.keys()
    for name in unused:
        if near := difflib.get_close_matches(name, rowless, 1, 0.85):
            raise BadInput(
                f"{path} has a row for {name} and none for {near[0]}. Correct the name, or add a row."
            )
    return unused
