"""A second opinion on stored rollouts, from the run folder alone. The rewards stay as they are."""

import contextlib
import hashlib
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from engine import prompts, workspace
from engine.actor import LiveRollout
from engine.ask import Asker
from engine.config import (
    flatten,
    judge_fault,
    model_fault,
    needs_rubric,
    parse_changes,
    rubric_writer,
    with_paths,
)
from engine.judge.draws import judge_rollout
from engine.judge.materials import store_files
from engine.judge.rubrics import Rubrics
from engine.judge.seam import Judging
from engine.launch import launch
from engine.progress import show_progress
from engine.site import WORK, Site, open_site
from engine.tables import convert
from events.catalog import encode
from events.errors import BadInput
from events.event import RolloutEvent
from events.judging import MAIN, JudgeAdded
from events.log.reader import Reader
from events.log.seam import Log, open_log
from events.log.store import Table
from events.settings import JudgeSettings, ModelSettings, Settings
from projections import rollout
from projections.ledger import Ledger
from projections.stages import merge, settings_at
from projections.terminal import printable
from projections.views import VIEWS

T = TypeVar("T")
_CHANGEABLE = ("judge.", "rubric.", "sandbox.", "concurrency", "max_cost_usd")
_IDENTITY = ("model", "harness", "prompt", "command", "effort")
_STORED = """
    SELECT rollout_id FROM attempts JOIN events USING (rollout_id, attempt)
    WHERE type = 'workspace_saved' AND purpose <> 'derived' ORDER BY attempts.seq
"""
_DONE = "SELECT rollout_id FROM all_draws WHERE judge = ? GROUP BY 1 HAVING count(score) >= ?"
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
        settings, added = await _add(log, ledger, name, changes, named_by_settings)
        work = folder.absolute() / WORK
        hidden = [folder.absolute(), Path(settings.tasks)]
        tables = _tables(settings, ledger, added)
        async with open_site(settings, tables, log, work, hidden) as site, show_progress(log):
            await log.append(*([added] if added != ledger.judges.get(added.judge) else []))
            yield Panel(site, ledger, added, settings)
        if ledger.finished:
            await anyio.to_thread.run_sync(workspace.remove, work)


async def _add(
    log: Log, ledger: Ledger, name: str, changes: Sequence[str], named_by_settings: bool
) -> tuple[Settings, JudgeAdded]:
    old = None if named_by_settings else ledger.judges.get(name)
    settings, own_rubrics = _settings(ledger, old, changes)
    files = old.files if old else ledger.start.files
    if "judge.files" in flatten(parse_changes(changes)):
        files = await anyio.to_thread.run_sync(store_files, settings.judge.files, log.blobs)
    rubric = rubric_writer(settings) if own_rubrics else None
    added = JudgeAdded(
        judge=name, settings=settings.judge, rubric=rubric, prompts=prompts.texts(), files=files
    )
    if named_by_settings:
        added = replace(added, judge=f"{name}-{hashlib.sha256(encode(_identity(added))).hexdigest()[:6]}")
    scored = await log.query("SELECT 1 FROM all_draws WHERE judge = ? AND score IS NOT NULL LIMIT 1", name)
    has_rubrics = any(judge == name for judge, _ in ledger.rubrics)
    for key, value in _identity(old).items() if old else ():
        if (scored.rows or (has_rubrics and key == "rubric.model")) and value != _identity(added)[key]:
            raise BadInput(f"Judge {name} has worked with another `{key}`. Choose a new --name.")
    return settings, added


def _identity(added: JudgeAdded) -> dict[str, object]:
    """What makes two judges' scores unlike."""
    own = {f"judge.{key}": getattr(added.settings, key) for key in _IDENTITY}
    return own | {
        "judge.files": sorted(added.files.items()),
        "rubric.model": added.rubric and added.rubric.model,
    }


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


def _settings(ledger: Ledger, old: JudgeAdded | None, changes: Sequence[str]) -> tuple[Settings, bool]:
    """The settings to judge with, and whether this judge has a rubric writer of its own."""
    base = settings_at(ledger.start.settings, max(ledger.version, 1))
    base = replace(
        base,
        train=None,
        cluster=None,
        coding_agent=None,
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
    if fault := judge_fault(checked) if checked.draws else "`judge.draws` must be 1 or more.":
        raise BadInput(f"--set: {fault}")
    mounts = dict(settings.sandbox.mounts)
    for inside in [inside for inside, outside in mounts.items() if not Path(outside).exists()]:
        if f"sandbox.mounts.{inside}" in flatten(table):
            raise BadInput(f"--set: {mounts[inside]} does not exist, so it cannot be mounted at {inside}.")
        print(printable(f"{mounts.pop(inside)} is not here, so the judge has no {inside}."), file=sys.stderr)
    settings = replace(settings, sandbox=replace(settings.sandbox, mounts=mounts))
    return settings, "rubric" in table or bool(old and old.rubric)


def rejudge(folder: Path, name: str, changes: Sequence[str]) -> Table:
    """Returns a line for each of the run's judges."""

    async def work() -> Table:
        async with open_panel(folder, name, changes) as panel:
            if not (stored := await panel.site.log.query(_STORED)).rows:
                raise BadInput(f"No rollout in {folder} has ended yet. Let its run go on first.")
            await panel.judge(rollout_id for (rollout_id,) in stored.rows)
            return await panel.site.log.query(_SUMMARY)

    return launch(work)
