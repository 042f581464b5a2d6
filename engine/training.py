"""The engine's side of training: batches out, adapters in. It meets the trainer only in the log."""

from pathlib import Path
from typing import Protocol, runtime_checkable

import anyio
from anyio.abc import TaskGroup, TaskStatus

from engine.groups import Groups
from engine.models.seam import Policy
from engine.pruning import Pruner
from engine.trainer_process import supervise
from events.errors import Stopped
from events.log.seam import Log
from events.settings import Settings, TrainSettings
from events.training import BatchClosed, ProbeMade, StepSkipped, StepTaken
from projections.stages import settings_at

MOST_UNSCORED = 0.2


@runtime_checkable
class Remote(Protocol):
    """A policy that another program computes, which may read an adapter otherwise than the trainer does."""

    async def check(self, probe: ProbeMade, blob: Path, temperature: float) -> None: ...


async def check_servers(log: Log, policy: Policy, settings: Settings) -> None:
    """Hold a remote policy to the log's probe, if it has one."""
    if isinstance(policy, Remote):
        for probe in (await log.events(ProbeMade))[:1]:
            await policy.check(probe, log.blobs.path(probe.adapter_hash), settings.agent.temperature)


class Training:
    def __init__(self, groups: Groups, policy: Policy, folder: Path, test_tasks: list[str]) -> None:
        self._groups = groups
        self._log = groups.log
        self._ledger = groups.ledger
        self._policy = policy
        self._folder = folder
        self._test_tasks = test_tasks
        self._pruner = Pruner(groups.log)
        self._served = self._ledger.version
        self._newer = anyio.Event()

    async def run(self, after: int) -> None:
        """`after` is the last event that the ledger has read."""
        settings, steps, done = self._ledger.start.settings, self._train(1).steps, self._served
        async with anyio.create_task_group() as group:
            if done < steps:
                group.start_soon(supervise, self._folder, settings)
                if isinstance(self._policy, Remote):
                    await anext(self._log.follow(ProbeMade))
            await check_servers(self._log, self._policy, settings)
            await self._policy.serve(done, self._adapter(done))
            for step in range(1, done + 1):
                self._evaluate_if_due(group, step)
            if done < steps:
                group.start_soon(self._serve_adapters, group, after, steps)
            for step in range(done + 1, steps + 1):
                while self._served < step - 1 - self._train(step).max_staleness:
                    await self._newer.wait()
                if step not in self._ledger.closed:
                    await group.start(self._run_batch, step)
        await self._pruner.prune((await anyio.to_thread.run_sync(self._log.writer.head))[0])

    async def _run_batch(self, step: int, *, task_status: TaskStatus[None]) -> None:
        groups, ledger = self._groups, self._ledger
        if not ledger.batches[step]:
            await groups.notice_edits(plan.task_id for plan in ledger.plan_batch(step))
            await groups.record(*ledger.plan_batch(step))
        plans = ledger.batches[step]
        async with anyio.create_task_group() as group:
            for plan in plans:
                if (scored := ledger.scored.get(plan.group)) is None or scored.unscored:
                    await group.start(groups.run, plan, "latest", True)  # draws that failed are tried anew
            task_status.started()
        unscored = sum(ledger.scored[plan.group].unscored for plan in plans)
        size = sum(plan.size for plan in plans)
        if unscored > MOST_UNSCORED * size:
            raise Stopped(
                f"{unscored} of the {size} rollouts of step {step} are unscored. "
                "`replica status` says why their draws failed; mend the judge and run again."
            )
        await groups.record(BatchClosed(step=step, groups=tuple(plan.group for plan in plans)))

    async def _serve_adapters(self, group: TaskGroup, after: int, steps: int) -> None:
        async for record in self._log.follow(StepTaken, StepSkipped, after=after):
            self._ledger.apply(record.event)
            version = self._ledger.version
            await self._policy.serve(version, self._adapter(version))
            self._served = version
            self._newer.set()
            self._newer = anyio.Event()
            self._evaluate_if_due(group, version)
            group.start_soon(self._pruner.prune, record.seq)
            if version == steps:
                return

    def _evaluate_if_due(self, group: TaskGroup, step: int) -> None:
        settings = settings_at(self._ledger.start.settings, step)
        train = self._train(step)
        size = train.eval_rollouts or settings.rollouts_per_task
        adapter = self._adapter(step)

        async def evaluate() -> None:
            await self._groups.notice_edits(self._test_tasks)
            async with self._policy.keep(step, adapter):
                await self._groups.evaluate(self._test_tasks, size, step, step)

        plans = (self._ledger.plan_evaluation(name, size, step) for name in self._test_tasks)
        # A resume with another `eval_every` may ask for a step that has been pruned.
        due = train.eval_every and step % train.eval_every == 0 and (adapter is None or adapter.exists())
        if due and not all(self._ledger.is_scored(plan, settings.judge.draws) for plan in plans):
            group.start_soon(evaluate)

    def _train(self, step: int) -> TrainSettings:
        train = settings_at(self._ledger.start.settings, step).train
        assert train is not None
        return train

    def _adapter(self, version: int) -> Path | None:
        digest = self._ledger.adapters[version]
        return self._log.blobs.path(digest) if digest else None
