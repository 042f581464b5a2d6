"""The tables of rollouts and of tasks, to sort, filter and search."""

import operator
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from events.errors import BadInput
from projections.web.index import Row
from projections.web.pages.overview import task_rewards
from projections.web.routes import Response
from projections.web.watched import Visit

PAGE = 100
_EXACT = {"task": "task_id", "end": "end_reason", "state": "state", "purpose": "purpose"}


class Paged(NamedTuple):
    rows: Sequence[Any]
    start: int
    total: int
    sort: str  # a column; with "-" before it, from the largest down


class TaskRow(NamedTuple):
    task_id: str
    paper: str
    year: int | None
    topic: str | None
    split: str
    rollouts: int
    reward: float | None
    best: float | None


def paged(visit: Visit, rows: Sequence[Any], columns: Collection[str], default: str) -> Paged:
    """One page of the rows, in the order that the address asks for. Rows with no value come last."""
    sort = visit.query.get("sort") or default
    if (column := sort.removeprefix("-")) not in columns:
        raise BadInput(f"This table cannot be sorted by {column}. It has: {', '.join(columns)}.")
    key = operator.attrgetter(column)
    ordered = sorted((row for row in rows if key(row) is not None), key=key, reverse=sort != column)
    ordered += [row for row in rows if key(row) is None]
    start = min(visit.number("from"), max(len(rows) - 1, 0))
    return Paged(ordered[start : start + PAGE], start, len(rows), sort)


def rollouts(visit: Visit) -> Response:
    everything = list(visit.index.rows.values())
    rows, searched = _search(visit, _filter(visit, everything))
    table = paged(visit, rows, Row.__struct_fields__, "-first_seq")
    choices = {
        name: sorted({getattr(row, _EXACT[name]) for row in everything} - {None})
        for name in ("end", "purpose")
    }
    choices["state"] = ["going", "awaiting score", "scored", "unscored"]
    return visit.page("rollouts.html", table=table, choices=choices, searched=searched)


def _filter(visit: Visit, rows: list[Row]) -> list[Row]:
    query = visit.query
    for name, column in _EXACT.items():
        if wanted := query.get(name):
            rows = [row for row in rows if getattr(row, column) == wanted]
    if query.get("step"):
        step = visit.number("step")
        rows = [row for row in rows if row.step == step]
    if error := query.get("error"):
        rows = [row for row in rows if error in row.errors]
    if query.get("min") or query.get("max"):
        try:
            low, high = float(query.get("min") or 0), float(query.get("max") or 1)
        except ValueError:
            raise BadInput("A bound on the reward is a number from 0 to 1, such as 0.5.") from None
        rows = [row for row in rows if row.reward is not None and low <= row.reward <= high]
    return rows


def _search(visit: Visit, rows: list[Row]) -> tuple[list[Row], float]:
    """The rows that match, and the share of the log that has been searched."""
    text, where = visit.query.get("q", "").strip(), visit.query.get("in", "")
    if not (text and rows):
        return rows, 1
    if where in ("transcripts", "verdicts"):
        seq, attempts = visit.run.search(visit.index, where, text)
        return [row for row in rows if (row.rollout_id, row.attempt) in attempts], seq / visit.index.seq
    tasks, text = _matching_tasks(visit, text), text.lower()
    return [row for row in rows if row.task_id in tasks or text in row.rollout_id.lower()], 1


def _matching_tasks(visit: Visit, text: str) -> set[str]:
    return {
        name
        for name, (_, _, task) in visit.index.tasks.items()
        if text.lower() in f"{name}\n{task.info.title or ''}\n{task.info.topic or ''}\n{task.caption}".lower()
    }


def tasks(visit: Visit) -> Response:
    rewards, counts = task_rewards(visit.index), Counter(row.task_id for row in visit.index.rows.values())
    rows = []
    for name in sorted(_matching_tasks(visit, visit.query.get("q", "").strip())):
        info, own = visit.index.tasks[name].event.info, rewards.get(name)
        scores = (fmean(own), max(own)) if own else (None, None)
        rows.append(TaskRow(name, info.paper, info.year, info.topic, info.split, counts[name], *scores))
    return visit.page("tasks.html", table=paged(visit, rows, TaskRow._fields, "task_id"))
