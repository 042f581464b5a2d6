"""A run's state above its rollouts: settings, tasks, groups and steps."""

from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from events.errors import BadInput
from events.event import Event
from events.judging import GroupScored, JudgeAdded
from events.log.reader import Source
from events.rollout import GroupPlanned
from events.run import RunFinished, RunStarted
from events.task import RubricAdopted, TaskAdded
from events.training import AdapterAdopted, BatchClosed, StepSkipped, StepTaken
from projections import schedule
from projections.stages import settings_at

KINDS = (
    *(RunStarted, RunFinished, TaskAdded, RubricAdopted, JudgeAdded, GroupPlanned, GroupScored),
    *(AdapterAdopted, BatchClosed, StepTaken, StepSkipped),
)


class Scored(NamedTuple):
    size: int
    draws: int
    unscored: int


class Ledger:
    def __init__(self) -> None:
        self.starts: list[RunStarted] = []
        self.finished = False  # since the last start
        self.tasks: dict[str, TaskAdded] = {}  # the latest version
        self.versions: dict[tuple[str, int], TaskAdded] = {}
        self.rubrics: dict[tuple[str, str], str] = {}  # by judge and task
        self.judges: dict[str, JudgeAdded] = {}
        self.plans: dict[str, GroupPlanned] = {}
        self.scored: dict[str, Scored] = {}
        self.batches: defaultdict[int, list[GroupPlanned]] = defaultdict(list)
        self.seen: Set[str] = set()  # by the current epoch
        self.closed: dict[int, BatchClosed] = {}
        self.steps: dict[int, StepTaken | StepSkipped] = {}
        self.adapters: dict[int, str | None] = {0: None}  # each version's blob; None is the base model

    @classmethod
    def of(cls, source: Source) -> "Ledger":
        ledger = cls()
        for event in source.events(*KINDS):
            ledger.apply(event)
        return ledger

    @property
    def start(self) -> RunStarted:
        """The latest start."""
        if not self.starts:
            raise BadInput("This log holds no run. Name a folder that `run` made.")
        return self.starts[-1]

    @property
    def version(self) -> int:
        """Of the newest policy."""
        return len(self.steps)

    def apply(self, event: Event) -> None:
        match event:
            case RunStarted():
                self.starts.append(event)
                self.finished = False
            case RunFinished():
                self.finished = True
            case TaskAdded():
                self.tasks[event.task_id] = self.versions[event.task_id, event.version] = event
            case RubricAdopted():
                self.rubrics[event.judge, event.task_id] = event.text
            case JudgeAdded():
                self.judges[event.judge] = event
            case GroupPlanned():
                self.plans[event.group] = event
                if event.purpose == "training" and event.step:
                    self.batches[event.step].append(event)
                    self.seen = schedule.visit(self.seen, event.task_id, self.start.tasks)
            case GroupScored():
                unscored = sum(credit.reward is None for credit in event.credits)
                self.scored[event.group] = Scored(len(event.credits), event.draws, unscored)
            case AdapterAdopted():
                self.adapters[0] = event.adapter_hash
            case BatchClosed():
                self.closed[event.step] = event
            case StepTaken() | StepSkipped():
                self.steps[event.step] = event
                self.adapters[event.step] = (
                    event.adapter_hash if isinstance(event, StepTaken) else self.adapters[event.step - 1]
                )

    def plan_batch(self, step: int) -> list[GroupPlanned]:
        """The groups of the next batch."""
        settings = settings_at(self.start.settings, step)
        size = settings.train.tasks_per_step if settings.train else 0
        years = {name: self.tasks[name].info.year for name in self.start.tasks}
        return [
            GroupPlanned(
                group=f"s{step}.{slot}.{name}",
                task_id=name,
                task_version=self.tasks[name].version,
                purpose="training",
                step=step,
                size=settings.rollouts_per_task,
            )
            for slot, name in enumerate(schedule.next_batch(settings.seed, step, years, self.seen, size))
        ]

    def plan_evaluation(self, task_id: str, size: int, step: int | None = None) -> GroupPlanned:
        """A task's group in an evaluation. One that exists keeps its task version, and only widens."""
        group = task_id if step is None else f"eval{step}.{task_id}"
        old = self.plans.get(group)
        return GroupPlanned(
            group=group,
            task_id=task_id,
            task_version=old.task_version if old else self.tasks[task_id].version,
            purpose="evaluation",
            step=step,
            size=max(size, old.size if old else 0),
        )

    def is_scored(self, plan: GroupPlanned, draws: int, fully: bool = False) -> bool:
        """`fully` also asks that no rollout of it is unscored."""
        scored = self.scored.get(plan.group)
        if scored is None or (fully and draws and scored.unscored):
            return False
        return scored.size >= plan.size and scored.draws >= draws
