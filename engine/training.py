"""The engine's side of training: batches out, adapters in. It meets the trainer only in the log."""

from pathlib import Path

import anyio
from anyio.abc import TaskGroup, TaskStatus

from engine.groups import Groups
from engine.models.seam import Policy
from engine.trainer_process import supervise
from events.errors import Stopped
from events.settings import TrainSettings
from events.training import BatchClosed, StepSkipped, StepTaken
from projections.stages import settings_at

MOST_UNSCORED = 0.2


class Training:
    def __init__(self, groups: Groups, policy: Policy, folder: Path, test_tasks: list[str]) -> None:
        self._groups = groups
        self._ledger = groups.ledger
        self._policy = policy
        self._folder = folder
        self._test_tasks = test_tasks
        self._served = self._ledger.version
        self._newer = anyio.Event()

    async def run(self, after: int) -> None:
        """`after` is the last event that the ledger has read."""
        steps = self._train(1).steps
        await self._policy.serve(self._served, self._adapter(self._served))
        async with anyio.create_task_group() as group:
            for step in range(1, self._served + 1):
                self._evaluate_if_due(group, step)
            if self._served < steps:
                group.start_soon(supervise, self._folder, self._ledger.start.settings)
                group.start_soon(self._serve_adapters, group, after, steps)
            for step in range(self._served + 1, steps + 1):
                while self._served < step - 1 - self._train(step).max_staleness:
                    await self._newer.wait()
                if step not in self._ledger.closed:
                    await group.start(self._run_batch, step)

    async def _run_batch(self, step: int, *, task_status: TaskStatus[None]) -> None:
        groups, ledger = self._groups, self._ledger
        if not ledger.batches[step]:
            await groups.notice_edits(plan.task_id for plan in ledger.plan_batch(step))
            await groups.record(*ledger.plan_batch(step))
        plans = ledger.batches[step]
        async with anyio.create_task_group() as group:
            for plan in plans:
                if (scored := ledger.scored.get(plan.group)) is None or scored.unscored:
                    await group.start(groups.run, plan, "latest", scored is not None)
            task_status.started()
        unscored, size = (
            sum(ledger.scored[plan.group].unscored for plan in plans),
            sum(plan.size for plan in plans),
        )
        if unscored > MOST_UNSCORED * size:
            raise Stopped(
                f"{unscored} of the {size} rollouts of step {step} are unscored. "
                "`replica status` says why their draws failed; mend the judge and run again."
            )
        await groups.record(BatchClosed(step=step, groups=tuple(plan.group for plan in plans)))

    async def _serve_adapters(self, group: TaskGroup, after: int, steps: int) -> None:
        async for record in self._groups.site.log.follow(StepTaken, StepSkipped, after=after):
            self._ledger.apply(record.event)
            version = self._ledger.version
            await self._policy.serve(version, self._adapter(version))
            self._served = version
            self._newer.set()
            self._newer = anyio.Event()
            self._evaluate_if_due(group, version)
            if version == steps:
                return

    def _evaluate_if_due(self, group: TaskGroup, step: int) -> None:
        settings = settings_at(self._ledger.start.settings, step)
        train = self._train(step)
        size = train.eval_rollouts or settings.rollouts_per_task

        async def evaluate() -> None:
            async with self._policy.keep(step, self._adapter(step)):
                await self._groups.evaluate(self._test_tasks, size, step, step)

        plans = (self._ledger.plan_evaluation(name, size, step) for name in self._test_tasks)
        due = train.eval_every and step % train.eval_every == 0
        if due and not all(self._ledger.is_scored(plan, settings.judge.draws) for plan in plans):
            group.start_soon(evaluate)

    def _train(self, step: int) -> TrainSettings:
        train = settings_at(self._ledger.start.settings, step).train
        assert train is not None
        return train

    def _adapter(self, version: int) -> Path | None:
        digest = self._ledger.adapters[version]
        return self._groups.site.log.blobs.path(digest) if digest else None
