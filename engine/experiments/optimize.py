"""Prompt optimisation. Each generation, and each side of the final test, is an ordinary evaluation.

They lie in folders under --out, whose own log has the prompts and the writer's answers.
"""

import glob
import sys
from collections.abc import Set
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from engine import workspace
from engine.ask import Asker, Unanswered
from engine.briefing import templates
from engine.budget import Budget
from engine.config import model_fault, rubric_writer
from engine.experiments.optimize_writer import Rewrite, question
from engine.launch import launch
from engine.models.keys import check_key
from engine.models.pool import open_models
from engine.run import Run
from engine.site import WORK
from engine.tables import composed
from engine.tasks import read_tasks, select
from engine.withholding import called_directly, withheld, withhold_keys
from events.errors import BadInput, Stopped
from events.experiments import GenerationPlanned
from events.log.reader import Reader, Source
from events.log.seam import Log
from events.log.store import Table
from events.log.writer import Writer, open_writer
from events.run import RunStarted
from events.settings import ModelSettings, Settings
from projections import schedule
from projections.analysis import statistics
from projections.analysis.statistics import spell
from projections.ledger import Ledger
from projections.terminal import as_json, as_table
from projections.views import VIEWS

Means = dict[tuple[str, str], float]  # by paper and task
_MEANS = Path(__file__).with_suffix(".sql").read_text("utf-8")


def optimize_prompt(
    settings: Settings, out: Path, writer: ModelSettings | None, generations: int, size: int
) -> str:
    writer = writer or rubric_writer(settings)
    called = called_directly(settings, writer)
    settings, writer = withhold_keys(settings, called), withheld(writer, called)
    _check(settings, writer, generations, size)
    settings = replace(settings, split=settings.split or "train")
    every_task = read_tasks(Path(settings.tasks))
    years = {task.id: task.info.year for task in select(every_task, settings)}
    if not (held_out := [task.id for task in every_task if task.info.split == "test"]):
        raise BadInput(
            f"{settings.tasks} has no task of the test split, to compare the prompts on. Add some."
        )
    for table in (writer, *Run(settings, out).tables):
        check_key(table)
    if (out / "events.duckdb").exists() and Reader(out).events(RunStarted):
        raise BadInput(f"{out} is the folder of a run. Choose another --out.")
    with open_writer(out, VIEWS) as log:
        search = _Search(settings, out.absolute(), log, writer)
        means = [search.generation(number, years, size) for number in range(1, generations + 1)]
        tests = [search.evaluate(f"test-{n:02}", n, held_out, "test") for n in (1, generations)]
    return _conclude(out, means, *tests)


def _check(settings: Settings, writer: ModelSettings, generations: int, size: int) -> None:
    if generations < 2 or size < 1:
        raise BadInput("--generations must be 2 or more, and --tasks-per-generation 1 or more.")
    if settings.train or not settings.judge.draws:
        raise BadInput(
            "Prompt optimisation needs an evaluation that is judged: no [train], and draws above 0."
        )
    if (settings.split or "").lower() == "test":
        raise BadInput("`split` is test, whose tasks are kept for the final comparison. Name another split.")
    if fault := model_fault(writer, settings.max_cost_usd) if writer.model else "No model is named.":
        raise BadInput(f"--model, which rewrites the prompt: {fault}")


class _Search:
    def __init__(self, settings: Settings, out: Path, log: Writer, writer: ModelSettings) -> None:
        self._settings = settings
        self._out = out
        self._log = log
        self._writer = writer
        self._plans = log.events(GenerationPlanned)
        self._first = templates(settings)[settings.agent.task_prompt or "task.md"]
        self._spent = {path.parent: _spent(Reader(path.parent)) for path in out.glob("*/events.duckdb")}
        if self._plans and composed(self._plans[0].prompt) != self._first:
            raise BadInput("The task prompt has changed since this search began. Choose another --out.")

    def generation(self, number: int, years: dict[str, int | None], size: int) -> Means:
        if number > len(self._plans):
            seen: Set[str] = set()
            for task in (task for plan in self._plans for task in plan.tasks):
                seen = schedule.visit(seen, task, list(years))
            tasks = schedule.next_batch(self._settings.seed, number, years, seen, min(size, len(years)))
            prompt, reason = launch(self._rewrite) if self._plans else (self._first, "")
            plan = GenerationPlanned(generation=number, prompt=prompt, reason=reason, tasks=tuple(tasks))
            self._log.append(plan)
            self._plans.append(plan)
        tasks = list(self._plans[number - 1].tasks)
        return self.evaluate(f"generation-{number:02}", number, tasks, self._settings.split)

    async def _rewrite(self) -> tuple[str, str]:
        runs = {plan.generation: self._out / f"generation-{plan.generation:02}" for plan in self._plans}
        log = Log(self._log)
        budget = await Budget.of(log, self._settings.max_cost_usd)
        budget.spent += sum(self._spent.values())
        (work := self._out / WORK).mkdir(exist_ok=True)
        try:
            async with open_models([self._writer], log.blobs, work, budget) as models:
                asker = Asker(log, models, self._writer, "optimizer")
                answer = await asker.ask(question(self._plans, runs, self._writer), Rewrite)
        except Unanswered as error:
            raise Stopped(
                f"{self._writer.model} wrote no usable prompt ({error}). Run again, or name another --model."
            ) from None
        workspace.remove(work)
        return answer.prompt, answer.reason

    def evaluate(self, name: str, generation: int, tasks: list[str], split: str | None) -> Means:
        folder, prompt = self._out / name, self._out / "prompts" / f"{generation:02}.md"
        prompt.parent.mkdir(exist_ok=True)
        prompt.write_text(self._plans[generation - 1].prompt, "utf-8")
        agent = self._settings.agent
        settings = replace(
            self._settings,
            agent=replace(agent, name=f"{agent.label}, prompt {generation}", task_prompt=str(prompt)),
            split=split,
            only=tuple(map(glob.escape, tasks)),
            limit=None,
        )
        print(f"{name}: {len(set(tasks))} tasks", file=sys.stderr)
        self._run(settings, folder)
        if not (rows := Reader(folder).query(_MEANS).rows):
            raise Stopped(f"No rollout in {folder} was scored. `replica status` on it says why.")
        return {(paper, task): mean for paper, task, mean in rows}

    def _run(self, settings: Settings, folder: Path) -> None:
        """The cap is one for the whole search, so each run gets what the others have left."""
        if cap := settings.max_cost_usd:
            left = cap - _spent(self._log) - sum(spent for run, spent in self._spent.items() if run != folder)
            stop = Stopped(
                f"The search has spent its `max_cost_usd` of {cap:g}. Raise it and run again to go on."
            )
            if left <= 0 and not (folder in self._spent and Ledger.of(Reader(folder)).finished):
                raise stop
            settings = replace(settings, max_cost_usd=max(left, 1e-9))
        try:
            Run(settings, folder).go()
        except Stopped:
            if cap and _spent(Reader(folder)) >= left:
                raise stop from None
            raise
        self._spent[folder] = _spent(Reader(folder))


def _spent(source: Source) -> float:
    return float(source.query("SELECT coalesce(sum(cost_usd), 0) FROM events").rows[0][0])


def _conclude(out: Path, generations: list[Means], first: Means, last: Means) -> str:
    shared = sorted(first.keys() & last.keys())
    before, after = (statistics.mean((key[0], side[key]) for key in shared) for side in (first, last))
    gain = statistics.paired((key[0], last[key] - first[key]) for key in shared)
    means = [fmean(generation.values()) for generation in generations]
    result = {"generations": means, "first": before, "last": after, "difference": gain}
    (out / "result.json").write_text(as_json(result), "utf-8")
    test = "" if gain.p_value is None else f", p = {gain.p_value:.3f}"
    return (
        f"{as_table(Table(['generation', 'mean on its training tasks'], list(enumerate(means, 1))))}\n\n"
        f"On {len(shared)} held-out tasks, with 95% intervals over papers:\n"
        f"first prompt  {spell(before)}\nlast prompt   {spell(after)}\n"
        f"difference    {spell(gain, '+.3f')}{test}\n\n"
        f"The last prompt is {out / 'prompts' / f'{len(means):02}.md'}. Use it as `agent.task_prompt`."
    )
