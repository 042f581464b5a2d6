"""The `--papers` table: each paper's year, topic and split."""

import csv
import difflib
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from events.errors import BadInput

_COLUMNS = ("paper", "year", "topic", "split")
_NAMES = re.compile(r'(^|[,;\t])[" ]*paper[" ]*([,;\t]|$)', re.I)


class Facts(NamedTuple):
    year: int | None = None
    topic: str | None = None
    split: str | None = None


def key(paper: str) -> str:
    """A paper's name, however it was typed."""
    name = re.split(r"[/\\]", paper)[-1]
    return unicodedata.normalize("NFC", name).strip().casefold().removesuffix(".pdf")


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return list(file)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}. Check the path after --papers.") from None
    except UnicodeDecodeError:
        raise BadInput(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None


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


def read_table(path: Path) -> dict[str, Facts]:
    """By `key`. Other columns are the user's own."""
    lines = _lines(path)
    # A title may stand above the columns' names.
    start = next((index for index, line in enumerate(lines) if _NAMES.search(line)), 0)
    delimiter = max(",;\t", key="".join(lines[start : start + 1]).count)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    table: dict[str, Facts] = {}
    try:
        rows = [(start + reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BadInput(f"{path}, line {start + reader.line_num}: {error}. Check its quotes.") from None
    for number, cells in rows:
        if not any(cells):
            continue
        if not names:
            names = _header(path, cells)
            continue
        row, where = dict(zip(names, cells, strict=False)), f"{path}, line {number}"
        if any(cells[len(names) :]):
            raise BadInput(f"{where}: the cells do not fit the columns. Check its commas and quotes.")
        if not row.get("paper"):
            raise BadInput(f"{where}: `paper` is empty. Give the PDF's name.")
        year = re.fullmatch(r"([12]\d{3})([.,]0+)?", row.get("year", ""))
        if row.get("year") and not year:
            raise BadInput(f"{where}: the year is {row['year']!r}. Write four digits, such as 2014.")
        split = unicodedata.normalize("NFKC", row.get("split", "")).lower()
        if not re.fullmatch(r"[\w -]*", split):
            raise BadInput(f"{where}: the split is {split!r}. Write a word, such as train or test.")
        facts = Facts(year and int(year[1]), row.get("topic") or None, split or None)
        if table.setdefault(key(row["paper"]), facts) != facts:
            raise BadInput(f"{where}: {row['paper']} has another row with other values. Keep one.")
    if not names:
        _header(path, [])
    return table


def unused_rows(
    path: Path, table: Collection[str], given: Collection[str], known: Collection[str]
) -> list[str]:
    """The rows that name no paper. A misspelt one is an error, or its paper would land in the wrong split."""
    unused = sorted(set(table) - set(given) - set(known))
    for name in unused:
        if near := difflib.get_close_matches(name, set(given) - set(table), 1, 0.85):
            raise BadInput(
                f"{path} has a row for {name} and none for {near[0]}. Correct the name, or add a row."
            )
    return unused
