"""What the viewer keeps in memory of a run. It follows the log by reading only what is new."""

import hashlib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec

from events.event import Event
from events.judging import GroupScored
from events.leases import DeviceRetired
from events.log.chain import GENESIS
from events.log.reader import Record, Source
from events.rollout import AttemptLost, GroupPlanned
from events.run import RunFinished, RunStarted, RunStopped
from events.task import RubricAdopted, TaskAdded
from events.training import BatchClosed, StepSkipped, StepTaken
from projections.views import VIEWS

QUERIES = {path.stem: path.read_text("utf-8") for path in Path(__file__).parent.glob("queries/*.sql")}
_LIFE = (RunStarted, RunStopped, RunFinished, AttemptLost, DeviceRetired)
_KINDS = (*_LIFE, TaskAdded, RubricAdopted, GroupPlanned, GroupScored, BatchClosed, StepTaken, StepSkipped)
_VIEWS = "".join(f", {name} AS (\n{sql}\n)" for name, sql in VIEWS.items())
_TOUCHED = "AND (rollout_id IN $3 OR (type = 'group_scored' AND (brief ->> 'group') IN $4))"


class Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The columns of rows.sql, in order."""

    rollout_id: str
    task_id: str
    agent: str
    purpose: str
    step: int | None
    group_id: str | None
    end_reason: str | None
    turns: int
    reward: float | None
    advantage: float | None
    cost_usd: float | None
    seconds: float | None
    attempt: int
    plot: str | None
    started: str
    first_seq: int
    last_seq: int
    tokens: int
    spread: float | None  # between its highest and lowest draw
    errors: tuple[str, ...]  # of its failed draws
    judged: bool

    @property
    def state(self) -> str:
        if self.reward is not None:
            return "scored"
        return "unscored" if self.judged else "awaiting score" if self.end_reason else "going"


class Spent(msgspec.Struct, frozen=True):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0  # requests


@dataclass
class Index:
    """The run up to event `seq`. Pages share it, so it is never changed once it is made."""

    seq: int = 0
    head: str = GENESIS
    time: float = 0.0
    rows: dict[str, Row] = field(default_factory=dict)
    life: list[Record[Event]] = field(default_factory=list)
    tasks: dict[str, Record[TaskAdded]] = field(default_factory=dict)
    versions: dict[tuple[str, int], TaskAdded] = field(default_factory=dict)
    rubrics: dict[str, str] = field(default_factory=dict)  # by the digest that a draw names
    plans: dict[str, Record[GroupPlanned]] = field(default_factory=dict)
    scores: dict[str, Record[GroupScored]] = field(default_factory=dict)
    batches: dict[int, Record[BatchClosed]] = field(default_factory=dict)
    steps: dict[int, Record[StepTaken | StepSkipped]] = field(default_factory=dict)
    spent: dict[str, Spent] = field(default_factory=dict)

    @property
    def start(self) -> RunStarted | None:
        return next((r.event for r in reversed(self.life) if isinstance(r.event, RunStarted)), None)

    @property
    def end(self) -> RunStopped | RunFinished | None:
        """None once the run has been started again."""
        for _, _, event in reversed(self.life):
            if isinstance(event, RunStarted | RunStopped | RunFinished):
                return None if isinstance(event, RunStarted) else event
        return None

    def caught_up(self, source: Source) -> "Index":
        rows = source.query(QUERIES["ends"], self.seq).rows
        if self.seq and (not rows or rows[0][1] != self.head):  # another log took this one's place
            return Index().caught_up(source)
        if not rows or rows[-1][0] == self.seq:
            return self
        new = Index(*rows[-1], *(getattr(self, part.name).copy() for part in fields(self)[3:]))
        new._read(source, self.seq)
        return new

    def _read(self, source: Source, after: int) -> None:
        ((touched, roles),) = source.query(QUERIES["changes"], after, self.seq).rows
        for role in roles:
            old = self.spent.get(role["role"], Spent())
            self.spent[role["role"]] = Spent(*(getattr(old, n) + role[n] for n in Spent.__struct_fields__))
        for record in source.records(*_KINDS, after=after):
            if record.seq <= self.seq:
                self._note(record)
                if isinstance(record.event, GroupScored):
                    touched += [credit.rollout_id for credit in record.event.credits]
        if touched or not after:
            self.rows |= {row.rollout_id: row for row in self._rows(source, after, touched)}

    def _rows(self, source: Source, after: int, touched: list[str]) -> list[Row]:
        """The log's own views, taken over the events of these rollouts alone. At the start, over all."""
        first = min((self.rows[name].first_seq for name in touched if name in self.rows), default=after)
        groups = list({name.rpartition(".")[0] for name in touched})
        where, more = (_TOUCHED, (touched, groups)) if after else ("", ())
        events = f"SELECT * EXCLUDE (data, hash) FROM main.events WHERE seq BETWEEN $1 AND $2 {where}"
        sql = f"WITH events AS {'' if after else 'NOT'} MATERIALIZED ({events}){_VIEWS}\n{QUERIES['rows']}"
        return msgspec.convert(source.query(sql, first, self.seq, *more).rows, list[Row])

    def _note(self, record: Record[Any]) -> None:
        match event := record.event:
            case TaskAdded():
                self.tasks[event.task_id], self.versions[event.task_id, event.version] = record, event
            case RubricAdopted():
                self._keep_rubric(event.text)
            case GroupPlanned():
                self.plans[event.group] = record
            case GroupScored():
                self.scores[event.group] = record
            case BatchClosed():
                self.batches[event.step] = record
            case StepTaken() | StepSkipped():
                self.steps[event.step] = record
            case _:
                self.life.append(record)
                if isinstance(event, RunStarted):
                    self._keep_rubric(event.prompts.get("baseline.md", "").strip())

    def _keep_rubric(self, text: str) -> None:
        self.rubrics[hashlib.sha256(text.encode()).hexdigest()[:16]] = text
