"""What the analyses read from run folders: rollouts, their tasks and each judge's scores."""

import bisect
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from events.errors import BadInput
from events.judging import DIMENSIONS, MAIN, JudgeAdded
from events.log.reader import Reader
from events.rollout import GroupPlanned
from events.run import RunFinished, RunStarted
from events.task import TaskAdded, TaskInfo
from events.training import AdapterAdopted, StepSkipped, StepTaken
from projections.analysis.conditions import Judge, Setup, fingerprint, judge_of, setup_of
from projections.ledger import Ledger
from projections.stages import settings_at

PUBLISHED, IMAGINED, FULL_SCALE = KINDS = ("published", "imagined", "full scale")
_EVENTS = (
    *(RunStarted, RunFinished, TaskAdded, JudgeAdded, GroupPlanned),
    *(AdapterAdopted, StepTaken, StepSkipped),
)


class Task(NamedTuple):
    """The same in every run that has it."""

    id: str
    paper: str
    split: str
    kind: str


@dataclass(eq=False, slots=True)
class Scoring:
    """One judge's valid draws on one rollout."""

    rollout: "Rollout"
    judge: Judge
    draws: dict[int, float]
    score: float
    dimensions: dict[str, float]  # empty for a judge that gives one score
    rubrics: frozenset[str | None]
    basis: frozenset[tuple[str, str | None]]  # the task's content and rubric, which comparisons hold equal


@dataclass(eq=False, slots=True)
class Rollout:
    run: "Run"
    id: str
    group: str
    agent: str
    task: Task
    source: TaskAdded  # the version of the task that it was given
    training: bool
    step: int | None
    end_reason: str | None
    cost_usd: float | None
    plot: str | None
    settled: bool  # its group is scored. Before that, the quick rollouts alone would speak for the task
    setup: Setup
    judge: Judge  # whose score is its score
    scorings: dict[str, Scoring] = field(default_factory=dict)  # by the judge's name

    @property
    def scoring(self) -> Scoring | None:
        return self.scorings.get(self.judge.name)

    @property
    def info(self) -> TaskInfo:
        """The newest, since a year or a topic may have been added later."""
        return self.run.ledger.tasks[self.task.id].info


def sql(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sql").read_text("utf-8")


def first_scorings(rollouts: Iterable[Rollout]) -> list[Scoring]:
    return [scoring for rollout in rollouts if (scoring := rollout.scoring)]


class Run:
    """A log as it is now. Each query finds all that the one before it can refer to."""

    def __init__(self, name: str, reader: Reader) -> None:
        self.name, self.reader, self.ledger = name, reader, Ledger()
        self.events, self.head = reader.head()
        rows = reader.query(sql("rollouts")).dicts()
        scorings = reader.query(sql("scorings")).rows
        self._starts: list[int] = []
        for seq, _, event in reader.records(*_EVENTS):
            self.ledger.apply(event)
            self._starts += [seq] * isinstance(event, RunStarted)
        if not self._starts:
            raise BadInput(f"{reader.folder} holds no run. Name a folder that `run` made.")
        self.trains = self.ledger.start.settings.train is not None
        self._judges = {
            name: judge_of(name, added.settings, added.files, added.rubric)
            for name, added in self.ledger.judges.items()
        }
        # Rollouts that were collected with no draws take their scores from the first judge that came later.
        names = [name for _, name, *_ in scorings]
        unjudged = not self.ledger.start.settings.judge.draws and MAIN not in names
        self.stand_in = self._judges[names[0]] if unjudged and names else None
        self._in_force = functools.cache(self._conditions)
        by_id = {row["id"]: self._rollout(**row) for row in rows}
        self.rollouts = list(by_id.values())
        content = {key: _content(task) for key, task in self.ledger.versions.items()}
        # A judge with its own rubric writer has one written in each run. That chance is part of the judge.
        rewritten = {name for name, added in self.ledger.judges.items() if added.rubric}
        rewritten |= {self.stand_in.name} if self.stand_in else set()
        for rollout_id, name, numbers, scores, dimensions, rubrics in scorings:
            if (rollout := by_id.get(rollout_id)) and rollout.settled:
                seen = content[rollout.task.id, rollout.source.version]
                rollout.scorings[name] = Scoring(
                    rollout,
                    rollout.judge if name == MAIN else self._judges[name],
                    dict(zip(numbers, scores, strict=True)),
                    fmean(scores),
                    {} if None in dimensions else dict(zip(DIMENSIONS, dimensions, strict=True)),
                    frozenset(rubrics),
                    frozenset((seen, None if name in rewritten else rubric) for rubric in rubrics),
                )

    @functools.cached_property
    def incomplete(self) -> set[int | None]:
        """The steps whose evaluation has a group that is not scored."""
        scored, plans = {one.group for one in self.rollouts if one.settled}, self.ledger.plans.values()
        return {plan.step for plan in plans if plan.purpose == "evaluation" and plan.group not in scored}

    def _conditions(self, start: int, step: int | None) -> tuple[Setup, Judge]:
        started = self.ledger.starts[start]
        settings = settings_at(started.settings, step)
        # An evaluation's judge cannot change once it has scored, but may have been set only on a resume.
        judged = started if self.trains else self.ledger.start
        judge = judge_of(MAIN, (settings if self.trains else judged.settings).judge, judged.files)
        return setup_of(settings, started, self.ledger.adapters[0]), self.stand_in or judge

    def _rollout(
        self, task_id: str, task_version: int, purpose: str, step: int | None, seq: int, **columns: Any
    ) -> Rollout:
        source = self.ledger.versions[task_id, task_version]
        info = source.info
        kind = IMAGINED if info.imagined else FULL_SCALE if info.hours or info.gpus else PUBLISHED
        setup, judge = self._in_force(max(bisect.bisect(self._starts, seq) - 1, 0), step)
        return Rollout(
            run=self,
            task=Task(task_id, info.paper, info.split, kind),
            source=source,
            training=purpose == "training",
            step=step,
            setup=setup,
            judge=judge,
            **columns,
        )


def _content(task: TaskAdded) -> str:
    return fingerprint((task.gold, task.caption, task.info.hours, task.info.gpus))


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """A run that is named twice, or beside an earlier copy of itself, counts once."""
    readers: dict[str, Reader] = {}
    for reader in map(Reader, folders):
        ((origin,),) = reader.query("SELECT min(hash) FROM events WHERE seq = 1").rows
        twin = readers.setdefault(origin, reader)
        if twin is not reader:
            shorter, longer = sorted((reader, twin), key=Reader.head)
            if not longer.query("SELECT 1 FROM events WHERE seq = ? AND hash = ?", *shorter.head()).rows:
                raise BadInput(
                    f"{twin.folder} and {reader.folder} are copies of one run that went different ways, "
                    "so their rollouts would count twice. Name one of them."
                )
            readers[origin] = longer
    names = [reader.folder.resolve().name for reader in readers.values()]
    return [
        Run(_text(name if names.count(name) == 1 else str(reader.folder)), reader)
        for name, reader in zip(names, readers.values(), strict=True)
    ]


def _text(file_name: str) -> str:
    return file_name.encode(errors="backslashreplace").decode()
