"""A second opinion on stored rollouts, from the run folder alone. The rewards stay as they are."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from engine import prompts, workspace
from engine.actor import LiveRollout
from engine.config import flatten, judge_fault, needs_rubric, parse_changes, rubric_writer, with_paths
from engine.judge.draws import judge_rollout
from engine.judge.materials import store_files
from engine.judge.rubrics import Rubrics
from engine.judge.seam import Judging
from engine.launch import launch
from engine.progress import show_progress
from engine.site import WORK, Site, open_site
from engine.tables import convert
from events.errors import BadInput
from events.event import RolloutEvent
from events.judging import MAIN, JudgeAdded
from events.log.reader import Reader
from events.log.seam import open_log
from events.log.store import Table
from events.settings import JudgeSettings, ModelSettings, Settings
from projections import rollout
from projections.ledger import Ledger
from projections.stages import merge, settings_at
from projections.views import VIEWS

_CHANGEABLE = ("judge.", "rubric.", "sandbox.", "concurrency", "max_cost_usd")
_IDENTITY = ("model", "harness", "prompt", "command", "effort")
_STORED = """
    SELECT rollout_id FROM attempts JOIN events USING (rollout_id, attempt)
    WHERE type = 'workspace_saved' AND purpose <> 'derived'
    AND rollout_id NOT IN (
        SELECT rollout_id FROM judge_draws WHERE judge = ? GROUP BY 1 HAVING count(score) >= ?
    )
    ORDER BY attempts.seq
"""
_SUMMARY = """
    SELECT judge, count(DISTINCT rollout_id) AS rollouts, count(score) AS draws,
        count(*) - count(score) AS failed, avg(score) AS mean_score
    FROM judge_draws GROUP BY judge ORDER BY min(seq)
"""


class Panel:
    """A named judge at work on a run's log."""

    def __init__(self, site: Site, ledger: Ledger, added: JudgeAdded, settings: Settings) -> None:
        self.site = site
        self.ledger = ledger
        self.settings = settings
        self.name = added.judge
        self._files = added.files
        self._rubrics = Rubrics(site, ledger, added.judge if added.rubric else MAIN)

    async def judge(self, rollout_ids: Iterable[str]) -> None:
        """Give each rollout, derived or not, the draws that it lacks."""
        slots = anyio.Semaphore(self.settings.concurrency or min(self.site.capacity, 64))

        async def one(rollout_id: str) -> None:
            log = self.site.log
            live = LiveRollout(
                log, rollout.fold(await log.events(RolloutEvent, rollouts=[rollout_id]))[rollout_id]
            )
            task = self.ledger.versions[live.state.started.task_id, live.state.started.task_version]
            guide = await self._rubrics.guide(task, self.settings)
            judging = Judging(
                name=self.name,
                settings=self.settings,
                task=task,
                guide=guide,
                files=self._files,
                retry_failed=True,
            )
            await judge_rollout(self.site, live, judging)
            with contextlib.suppress(OSError):  # an unfinished run may still keep the agent's workspace there
                self.site.folder(**live.ids).rmdir()
            slots.release()

        async with anyio.create_task_group() as group:
            for rollout_id in rollout_ids:
                await slots.acquire()
                group.start_soon(one, rollout_id)


@contextlib.asynccontextmanager
async def open_panel(
    folder: Path, name: str, changes: Sequence[str], more_models: Sequence[ModelSettings] = ()
) -> AsyncIterator[Panel]:
    """The run's own judge with `changes` laid over it; a name that the log knows keeps its settings."""
    if name == MAIN or not re.fullmatch(r"[\w.+-]{1,64}", name):
        raise BadInput(f"--name cannot be {name!r}. Use letters, digits, dots and dashes, and not {MAIN!r}.")
    Reader(folder)  # a folder that is no run must not get a log
    async with open_log(folder, VIEWS) as log:
        ledger = await anyio.to_thread.run_sync(Ledger.of, log.writer)
        old = ledger.judges.get(name)
        settings, own_rubrics = _settings(ledger, old, changes)
        scored = await log.query(
            "SELECT 1 FROM all_draws WHERE judge = ? AND score IS NOT NULL LIMIT 1", name
        )
        if old and scored.rows:
            _check_same(old, settings.judge, settings.rubric if own_rubrics else None)
        files = old.files if old else ledger.start.files
        if settings.judge.files != (old.settings if old else ledger.start.settings.judge).files:
            files = await anyio.to_thread.run_sync(store_files, settings.judge.files, log.blobs)
        added = JudgeAdded(
            judge=name,
            settings=settings.judge,
            rubric=settings.rubric if own_rubrics else None,
            prompts=prompts.texts(),
            files=files,
        )
        tables = [*more_models, *([settings.judge] if settings.judge.harness != "command" else [])]
        lacking = any(
            (name if own_rubrics else MAIN, plan.task_id) not in ledger.rubrics
            for plan in ledger.plans.values()
        )
        tables += [rubric_writer(settings)] if needs_rubric(settings.judge) and lacking else []
        work = folder.absolute() / WORK
        hidden = [folder.absolute(), Path(settings.tasks)]
        async with open_site(settings, tables, log, work, hidden) as site, show_progress(log):
            await log.append(*([added] if added != old else []))
            yield Panel(site, ledger, added, settings)
        if ledger.finished:
            await anyio.to_thread.run_sync(workspace.remove, work)


def _settings(ledger: Ledger, old: JudgeAdded | None, changes: Sequence[str]) -> tuple[Settings, bool]:
    """The settings to judge with, and whether this judge has a rubric writer of its own."""
    base = settings_at(ledger.start.settings, max(ledger.version, 1))
    base = replace(
        base,
        train=None,
        cluster=None,
        max_cost_usd=None,
        judge=replace(base.judge, draws=base.judge.draws or 3),
    )
    if old:
        base = replace(base, judge=old.settings, rubric=old.rubric or base.rubric)
    table = with_paths(parse_changes(changes), Path.cwd())
    tables = msgspec.to_builtins(base)
    for name in ("judge", "rubric"):  # a model of another provider is not at the old one's server
        model, before = (flatten(source).get(f"{name}.model") for source in (table, tables))
        if model and before and str(model).partition("/")[0] != before.partition("/")[0]:
            tables[name] |= dict.fromkeys(("base_url", "api", "revision", "dialect", "effort"))
    settings = convert(merge(tables, table), Settings, "--set")
    for key in flatten(table):
        if not key.startswith(_CHANGEABLE):
            raise BadInput(
                f"--set: `{key}` has no bearing on judging. Change judge, rubric or sandbox settings."
            )
    # The check's files are blobs by now, so their folder need not exist any more.
    checked = settings.judge if "judge.files" in flatten(table) else replace(settings.judge, files=None)
    if fault := judge_fault(checked):
        raise BadInput(f"--set: {fault}")
    return settings, "rubric" in table or bool(old and old.rubric)


def _check_same(old: JudgeAdded, judge: JudgeSettings, rubric: ModelSettings | None) -> None:
    changed = [f"judge.{key}" for key in _IDENTITY if getattr(old.settings, key) != getattr(judge, key)]
    if (old.rubric and old.rubric.model) != (rubric and rubric.model):
        changed.append("rubric.model")
    if changed:
        raise BadInput(f"Judge {old.judge} has scores from another `{changed[0]}`. Choose a new --name.")


def rejudge(folder: Path, name: str, changes: Sequence[str]) -> Table:
    """Returns a line for each of the run's judges."""

    async def work() -> Table:
        async with open_panel(folder, name, changes) as panel:
            stored = await panel.site.log.query(_STORED, name, panel.settings.judge.draws)
            await panel.judge(rollout_id for (rollout_id,) in stored.rows)
            return await panel.site.log.query(_SUMMARY)

    return launch(work)
