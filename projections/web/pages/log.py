"""The events themselves, and SQL over them."""

from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec

from events.catalog import TYPE_NAMES, decode
from events.errors import BadInput, Stopped
from events.log.store import Table
from projections.terminal import as_csv, as_json
from projections.views import VIEWS
from projections.web.routes import NotFound, Response
from projections.web.watched import Visit, whole

PAGE, MOST_ROWS, MOST_CSV_ROWS = 100, 500, 100_000
# A value in a column of one of these names leads to its page.
_LINKS = {"rollout_id": "rollouts", "group_id": "groups", "step": "steps", "seq": "events"}


class Recipe(NamedTuple):
    title: str
    sql: str


def recipes() -> list[Recipe]:
    texts = (path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].glob("recipes/*.sql")))
    return [Recipe(title[3:], sql.strip()) for text in texts for title, sql in [text.split("\n", 1)]]


def events(visit: Visit) -> Response:
    """Newest first. The page is found on the small columns, and only its own rows' data is read."""
    first, last = 0, visit.number("before", visit.index.seq + 1) - 1
    if row := visit.index.rows.get(visit.query.get("rollout", "")):
        first, last = row.first_seq, min(last, row.last_seq)
    wanted = {"rollout_id": visit.query.get("rollout"), "type": visit.query.get("type")}
    where = "".join(f" AND {column} = ?" for column, value in wanted.items() if value)
    rows = visit.reader.query(
        "SELECT seq, epoch(time) AS time, type, rollout_id, actor, turn, name, "
        "left(brief::VARCHAR, 200) AS brief "
        f"FROM events WHERE seq BETWEEN ? AND ?{where} ORDER BY seq DESC LIMIT {PAGE + 1}",
        first if where else last - PAGE,
        last,
        *filter(None, wanted.values()),
    ).dicts()
    return visit.page(
        "events.html", rows=rows[:PAGE], more=len(rows) > PAGE, types=sorted(TYPE_NAMES.values())
    )


def event(visit: Visit, seq: str) -> Response:
    sql = "SELECT seq, epoch(time) AS time, type, data, hash FROM events WHERE seq = ?"
    if not (rows := visit.reader.query(sql, whole(seq)).dicts()):
        raise NotFound(f"This run has no event {seq}.")
    happened = decode(rows[0]["data"])
    text = getattr(happened, "output", None) or getattr(happened, "text", None)
    data = msgspec.json.format(rows[0]["data"])
    return visit.page("event.html", row=rows[0], event=happened, data=data, text=text)


def sql(visit: Visit) -> Response:
    text, table, error = visit.query.get("q", ""), None, None
    try:
        table = _first_rows(visit, text, MOST_ROWS + 1) if text.strip() else None
    except (BadInput, Stopped) as failure:
        error = str(failure)
    return visit.page(
        "sql.html",
        400 if error else 200,
        text=text,
        table=table,
        error=error,
        most=MOST_ROWS,
        recipes=recipes(),
        views=["events", *sorted(VIEWS)],
        links=_LINKS,
        as_json=as_json,
    )


def csv(visit: Visit) -> Response:
    table = _first_rows(visit, visit.query.get("q", ""), MOST_CSV_ROWS + 1)
    if len(table.rows) > MOST_CSV_ROWS:
        raise BadInput(f"The result has over {MOST_CSV_ROWS:,} rows. Use `replica sql --format csv`.")
    # The mark at the start is how a spreadsheet knows UTF-8.
    headers = {"Content-Disposition": 'attachment; filename="query.csv"'}
    return Response(f"{as_csv(table)}\n".encode("utf-8-sig"), "text/csv; charset=utf-8", headers=headers)


def _first_rows(visit: Visit, text: str, most: int) -> Table:
    """A careless `SELECT * FROM events` must not be fetched whole."""
    try:
        with duckdb.connect() as parser:
            kinds = [statement.type for statement in parser.extract_statements(text)]
    except duckdb.Error as error:
        raise BadInput(f"The query failed. {error}") from None
    if kinds != [duckdb.StatementType.SELECT]:
        raise BadInput("The log is read-only: give exactly one SELECT statement.")
    data = text.encode()
    end = next((at for at, _ in duckdb.tokenize(text) if data[at : at + 1] == b";"), None)
    return visit.reader.query(f"FROM ({data[:end].decode()}\n) LIMIT {most}")
