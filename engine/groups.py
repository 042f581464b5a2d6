"""Groups of rollouts: starting them in order as slots come free, and scoring each when all are done."""

import sys
from collections.abc import Iterable
from pathlib import Path

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from engine.briefing import agent_brief
from engine.judge.rubrics import Rubrics
from engine.judge.seam import Judging
from engine.models.seam import Weights
from engine.tasks import Task, read_task
from engine.worker import Assignment
from engine.workers import Workers
from events.errors import BadInput
from events.event import Event, RolloutEvent
from events.judging import MAIN
from events.rollout import GroupPlanned
from events.task import RubricAdopted
from projections import rollout
from projections.ledger import Ledger
from projections.rewards import Outcome, score_group
from projections.stages import settings_at


class Groups:
    def __init__(self, workers: Workers, ledger: Ledger) -> None:
        self._workers = workers
        self.log = workers.log
        self.ledger = ledger
        self._slots = anyio.Semaphore(ledger.start.settings.concurrency or workers.capacity)
        self._rubrics = Rubrics(workers, ledger, folder=Path(ledger.start.settings.tasks))
        self._resumed = set(ledger.plans)
        self._folders: dict[str, Path] = {}

    async def record(self, *events: Event) -> None:
        for event in events:
            self.ledger.apply(event)
        await self.log.append(*events)

    async def add_tasks(self, tasks: Iterable[Task]) -> None:
        """Log each task and rubric that is new, or differs from its latest version."""

        def changes() -> list[Event]:
            added: list[Event] = []
            for task in tasks:
                self._folders[task.id] = task.folder
                old = self.ledger.tasks.get(task.id)
                if (new := task.as_event(old.version if old else 0)) != old:
                    paper, gold = (
                        self.log.blobs.put_file(task.folder / name) for name in ("paper.pdf", "gold.png")
                    )
                    added.append(replace(new, version=new.version + 1, paper=paper, gold=gold))
                if task.rubric and task.rubric != self.ledger.rubrics.get((MAIN, task.id)):
                    added.append(RubricAdopted(task_id=task.id, judge=MAIN, text=task.rubric))
            return added

        await self.record(*await anyio.to_thread.run_sync(changes))

    async def notice_edits(self, task_ids: Iterable[str]) -> None:
        """Read these tasks again. One that is half saved, or has changed its split, stays as it was."""
        for task_id in dict.fromkeys(task_ids):
            try:
                task = await anyio.to_thread.run_sync(read_task, self._folders[task_id])
                old = self.ledger.tasks[task_id].info
                await self.add_tasks([replace(task, info=replace(task.info, split=old.split, year=old.year))])
            except (BadInput, OSError) as error:
                print(f"Task {task_id} keeps its logged version: {error}", file=sys.stderr)

    async def run(
        self,
        plan: GroupPlanned,
        weights: Weights,
        retry_failed: bool = False,
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Reports that it has started once every rollout has a slot, so earlier groups go first."""
        start = self.ledger.start
        settings, task = (
            settings_at(start.settings, plan.step),
            self.ledger.versions[plan.task_id, plan.task_version],
        )
        resumed = plan.group in self._resumed
        states = rollout.fold(
            await self.log.events(RolloutEvent, rollouts=plan.rollout_ids) if resumed else ()
        )
        brief = agent_brief(
            settings, start.prompts, task, self._workers.gpus(settings, task.info.gpus), weights
        )
        outcomes: dict[str, Outcome] = {}
        guide: list[str] = []
        asking = anyio.Lock()

        async def one(rollout_id: str) -> None:
            async with asking:  # the whole group is judged by one text
                guide[:] = guide or [await self._rubrics.guide(task, settings)]
            judging = Judging(
                settings=settings, task=task, guide=guide[0], files=start.files, retry_failed=retry_failed
            )
            outcomes[rollout_id] = await self._workers.roll_out(
                Assignment(
                    rollout_id=rollout_id,
                    plan=plan,
                    brief=brief,
                    judging=judging,
                    state=states.pop(rollout_id, None),
                )
            )
            self._slots.release()

        async with anyio.create_task_group() as group:
            for rollout_id in plan.rollout_ids:
                await self._slots.acquire()
                group.start_soon(one, rollout_id)
            task_status.started()
        await self.record(
            score_group(plan.group, settings.judge.draws, [outcomes[name] for name in plan.rollout_ids])
        )

    async def evaluate(
        self, task_ids: Iterable[str], size: int, weights: Weights, step: int | None = None
    ) -> None:
        """Do what is left of an evaluation."""
        ledger = self.ledger
        draws = settings_at(ledger.start.settings, step).judge.draws
        # Draws that failed get new tries once the judge's settings have been changed.
        retry_failed = (
            len(ledger.starts) > 1 and ledger.starts[-2].settings.judge != ledger.start.settings.judge
        )
        plans = [ledger.plan_evaluation(task_id, size, step) for task_id in task_ids]
        await self.record(*(plan for plan in plans if plan != ledger.plans.get(plan.group)))
        async with anyio.create_task_group() as group:
            for plan in plans:
                if not ledger.is_scored(plan, draws, retry_failed):
                    await group.start(self.run, plan, weights, retry_failed)
