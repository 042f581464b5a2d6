"""A second opinion on stored rollouts, from the run folder alone. The rewards stay as they are."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import anyio
from msgspec.structs import replace

from engine import workspace
from engine.actor import LiveRollout
from engine.ask import Asker
from engine.config import model_fault, needs_rubric, rubric_writer
from engine.judge.definition import define_judge
from engine.judge.draws import judge_rollout
from engine.judge.rubrics import Rubrics
from engine.judge.seam import Judging
from engine.launch import launch
from engine.progress import show_progress
from engine.site import WORK, Site, open_site
from events.errors import BadInput
from events.event import RolloutEvent
from events.judging import MAIN, JudgeAdded
from events.log.reader import Reader
from events.log.seam import open_log
from events.log.store import Table
from events.settings import JudgeSettings, ModelSettings, Settings
from projections import rollout
from projections.ledger import Ledger
from projections.views import VIEWS

T = TypeVar("T")
_STORED = Path(__file__).with_name("stored_rollouts.sql").read_text("utf-8")
_SUMMARY = Path(__file__).with_name("summary.sql").read_text("utf-8")
_DONE = "SELECT rollout_id FROM all_draws WHERE judge = ? GROUP BY 1 HAVING count(score) >= ?"


class Panel:
    """A named judge at work on a run's log."""

    def __init__(self, site: Site, ledger: Ledger, added: JudgeAdded, settings: Settings) -> None:
        self.site = site
        self.ledger = ledger
        self.settings = settings
        self.name = added.judge
        self._files = added.files
        self._rubrics = Rubrics(site, ledger, added.judge if added.rubric else MAIN)

    def asker(self, role: str) -> Asker | None:
        """For one-shot questions to the judge's model, where it has one that can see and write."""
        table = _for_questions(self.settings.judge)
        return Asker(self.site.log, self.site.models, table, role) if table else None

    async def each(self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        """Do the work on as many items at once as the machine can hold."""
        slots = anyio.Semaphore(self.settings.concurrency or min(self.site.capacity, 64))

        async def one(item: T) -> None:
            await work(item)
            slots.release()

        async with anyio.create_task_group() as group:
            for item in items:
                await slots.acquire()
                group.start_soon(one, item)

    async def judge(self, rollout_ids: Iterable[str]) -> None:
        """Give each rollout, derived or not, the draws that it lacks."""
        done = await self.site.log.query(_DONE, self.name, self.settings.judge.draws)
        skipped = {rollout_id for (rollout_id,) in done.rows}
        await self.each((name for name in rollout_ids if name not in skipped), self._judge)

    async def _judge(self, rollout_id: str) -> None:
        log = self.site.log
        state = rollout.fold(await log.events(RolloutEvent, rollouts=[rollout_id]))[rollout_id]
        task = self.ledger.versions[state.started.task_id, state.started.task_version]
        judging = Judging(
            name=self.name,
            settings=self.settings,
            task=task,
            guide=await self._rubrics.guide(task, self.settings),
            files=self._files,
            retry_failed=True,
        )
        await judge_rollout(self.site, live := LiveRollout(log, state), judging)
        with contextlib.suppress(OSError):  # an unfinished run may still keep the agent's workspace there
            self.site.folder(**live.ids).rmdir()


@contextlib.asynccontextmanager
async def open_panel(
    folder: Path, name: str, changes: Sequence[str], *, named_by_settings: bool = False
) -> AsyncIterator[Panel]:
    """The run's own judge with `changes` laid over it; a name that the log knows keeps its settings.

    With `named_by_settings`, the name gains a digest, so that each judge that is tried keeps its own scores.
    """
    if name.lower() == MAIN or not re.fullmatch(r"[\w.+-]{1,64}", name):
        raise BadInput(f"--name cannot be {name!r}. Use letters, digits, dots and dashes, and not {MAIN!r}.")
    Reader(folder)  # a folder that is no run must not get a log
    async with open_log(folder, VIEWS) as log:
        ledger = await anyio.to_thread.run_sync(Ledger.of, log.writer)
        settings, added = await define_judge(log, ledger, name, changes, named_by_settings)
        work = folder.absolute() / WORK
        hidden = [folder.absolute(), Path(settings.tasks)]
        tables = _tables(settings, ledger, added)
        async with open_site(settings, tables, log, work, hidden) as site, show_progress(log):
            await log.append(*([added] if added != ledger.judges.get(added.judge) else []))
            yield Panel(site, ledger, added, settings)
        if ledger.finished:
            await anyio.to_thread.run_sync(workspace.remove, work)


def _for_questions(judge: JudgeSettings) -> ModelSettings | None:
    if judge.harness == "command" or judge.provider in ("local", "vllm"):
        return None
    return replace(judge, api="responses") if judge.harness == "codex" else judge


def _tables(settings: Settings, ledger: Ledger, added: JudgeAdded) -> list[ModelSettings]:
    """The models to open. The agent's is not among them, so its key and its server may be gone."""
    judge, writer = settings.judge, added.judge if added.rubric else MAIN
    lacking = any((writer, plan.task_id) not in ledger.rubrics for plan in ledger.plans.values())
    wanted = (
        judge if judge.harness != "command" else None,
        _for_questions(judge),
        rubric_writer(settings) if needs_rubric(judge) and lacking else None,
    )
    for table in (tables := [table for table in wanted if table]):
        if fault := model_fault(table, settings.max_cost_usd):
            raise BadInput(f"--set: {fault}")
    return tables


def rejudge(folder: Path, name: str, changes: Sequence[str]) -> Table:
    """Returns a line for each of the run's judges."""

    async def work() -> Table:
        async with open_panel(folder, name, changes) as panel:
            if not (stored := await panel.site.log.query(_STORED)).rows:
                raise BadInput(f"No rollout in {folder} has ended yet. Let its run go on first.")
            await panel.judge(rollout_id for (rollout_id,) in stored.rows)
            return await panel.site.log.query(_SUMMARY)

    return launch(work)
