"""A whole run: check everything, open the log, and evaluate or train from wherever the log has got to."""

import contextlib
import sys
from importlib.util import find_spec
from pathlib import Path

import anyio

from engine import resume, workspace
from engine.briefing import agent_brief, templates
from engine.cluster import open_cluster
from engine.config import model_tables, needs_rubric, rubric_writer
from engine.gateway.addresses import Listed
from engine.groups import Groups
from engine.judge.materials import store_files
from engine.launch import explain, launch
from engine.models.keys import check_key
from engine.models.seam import Policy, Weights
from engine.progress import show_progress
from engine.site import WORK
from engine.tasks import Task, held_out, read_tasks, select
from engine.training import Training, check_servers
from engine.versions import versions
from engine.workers import Workers, open_local_workers
from events.errors import BadInput, Stopped, missing_extra
from events.event import Event
from events.log.reader import Reader
from events.log.seam import Log, open_log
from events.run import FORMAT, RunFinished, RunStarted, RunStopped
from events.settings import ModelSettings, Settings
from events.task import TaskAdded
from events.training import AdapterAdopted, ProbeMade
from projections.ledger import Ledger
from projections.stages import all_stages
from projections.views import VIEWS


class Run:
    """Making one checks the settings against the tasks, and does no work."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self.settings = settings
        self.folder = folder.absolute()
        every_task = read_tasks(Path(settings.tasks))
        stages = all_stages(settings)
        self.tasks = select(every_task, settings)
        self.test_tasks: list[Task] = max((held_out(every_task, stage) for stage in stages), key=len)
        self.texts = templates(settings)
        Listed.of(settings.sandbox.allow_hosts)
        if settings.train and settings.train.tensorboard and not find_spec("tensorboardX"):
            raise missing_extra("`train.tensorboard`", "tensorboard", "tensorboardX")
        first = self.tasks[0]
        blank = TaskAdded(
            task_id=first.id, version=0, info=first.info, caption=first.caption, paper="", gold=""
        )
        judged = every_task if (folder / "events.duckdb").exists() else [*self.tasks, *self.test_tasks]
        self.tables: list[ModelSettings] = []
        for stage in stages:
            agent_brief(stage, self.texts, blank, 0, "base")  # a prompt that cannot be filled in fails now
            tables = model_tables(stage)
            if needs_rubric(stage.judge) and all(task.rubric for task in judged):
                tables.remove(rubric_writer(stage))
            self.tables += tables

    def go(self) -> None:
        if self.settings.cluster and not find_spec("ray"):
            raise missing_extra("Every node of a [cluster]", "ray", "ray")
        for table in self.tables:
            check_key(table)
        launch(self._in_log)

    async def _in_log(self) -> None:
        async with open_log(self.folder, VIEWS) as log:
            ledger = await anyio.to_thread.run_sync(Ledger.of, log.writer)
            await resume.check_changes(log, ledger, self.settings, self.texts)
            evaluated = await resume.evaluated_tasks(log, [task.id for task in self.tasks])
            if resume.is_done(ledger, self.settings, evaluated):
                return
            starts = len(ledger.starts)
            try:
                await self._work(log, ledger, evaluated)
            except BaseException as error:
                interrupted = isinstance(error, anyio.get_cancelled_exc_class())
                if len(ledger.starts) > starts:
                    with anyio.CancelScope(shield=True), contextlib.suppress(Stopped):
                        await log.append(
                            RunStopped(
                                reason="interrupted" if interrupted else str(explain(error) or repr(error))
                            )
                        )
                raise
            await log.append(RunFinished())
            await anyio.to_thread.run_sync(workspace.remove, self.folder / WORK)

    async def _work(self, log: Log, ledger: Ledger, evaluated: list[str]) -> None:
        settings = self.settings
        hidden = [self.folder, Path(settings.tasks)]
        hidden += [path.resolve() for path in Path(settings.tasks).iterdir() if path.is_symlink()]
        opener = open_cluster if settings.cluster else open_local_workers
        async with (
            opener(settings, self.tables, log, self.folder / WORK, hidden) as workers,
            show_progress(log),
        ):
            print(f"Sandbox: {workers.description}", file=sys.stderr)
            model = workers.models[settings.agent].model
            policy = model if isinstance(model, Policy) else None
            started = await self._start(workers, ledger, policy)
            ledger.apply(started)
            await log.append(started)
            groups = Groups(workers, ledger)
            await groups.add_tasks([*self.tasks, *self.test_tasks])
            if settings.agent.from_run and ledger.adapters[0] is None:
                await groups.record(*await anyio.to_thread.run_sync(_adopt, settings, started, log))
            if policy and settings.train:
                after, _ = await anyio.to_thread.run_sync(log.writer.head)
                await Training(groups, policy, self.folder, [task.id for task in self.test_tasks]).run(after)
                return
            if policy and (adapter := ledger.adapters[0]):
                await check_servers(log, policy, settings)
                await policy.serve(0, log.blobs.path(adapter))
            weights: Weights = "latest" if ledger.adapters[0] else "base"
            await groups.evaluate(evaluated, settings.rollouts_per_task, weights)

    async def _start(self, workers: Workers, ledger: Ledger, policy: Policy | None) -> RunStarted:
        found = await anyio.to_thread.run_sync(versions) | {"sandbox": workers.description}
        if policy:
            found["base_revision"] = policy.revision
            same_model = ledger.plans and ledger.start.settings.agent.model == self.settings.agent.model
            if same_model and (old := ledger.start.versions["base_revision"]) != policy.revision:
                raise BadInput(f"This run began on revision {old} of its model. Set `agent.revision` to it.")
        return RunStarted(
            format=FORMAT,
            settings=self.settings,
            tasks=tuple(task.id for task in self.tasks),
            prompts=self.texts,
            versions=found,
            files=await anyio.to_thread.run_sync(store_files, self.settings.judge.files, workers.log.blobs),
        )


def _adopt(settings: Settings, started: RunStarted, log: Log) -> list[Event]:
    """Copy another run's adapter into this one, so that this run's folder is complete by itself."""
    source = Reader(Path(settings.agent.from_run or ""))
    theirs = Ledger.of(source)
    step = settings.agent.from_step or theirs.version
    if theirs.start.versions.get("base_revision") != started.versions["base_revision"]:
        raise BadInput(
            f"`agent.from_run` was trained on other weights than `agent.model`: "
            f"{theirs.start.settings.agent.model}."
        )
    saved = [
        version
        for version, digest in theirs.adapters.items()
        if digest and source.blobs.path(digest).exists()
    ]
    if step not in saved:
        raise BadInput(
            f"`agent.from_run` has no adapter for step {step}. Its saved steps are: {saved[-20:]}."
        )
    digest = log.blobs.put_file(source.blobs.path(theirs.adapters[step] or ""))
    probes = source.events(ProbeMade)[:1]  # so that servers can be checked with no trainer
    for probe in probes:
        log.blobs.put_file(source.blobs.path(probe.adapter_hash))
    return [AdapterAdopted(source_head=source.head()[1], source_step=step, adapter_hash=digest), *probes]
