"""`run --dry-run`: what would be run, and roughly what it would take. It writes nothing and needs no key."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from engine.config import needs_rubric, rubric_writer
from engine.leases import usable_devices
from engine.models.keys import key_variable, read_key
from engine.models.prices import cost_usd
from engine.run import Run
from engine.sandbox import policy
from engine.tasks import Task
from events.errors import Stopped
from events.event import Usage
from events.settings import ModelSettings, Settings, seconds
from projections.stages import settings_at

# Assumptions, which the forecast prints. Only the agent's turns are the paper's figure.
AGENT_TURNS, JUDGE_TURNS = 50, 15
WRITTEN, READ = 600, 1200  # tokens of a reply, and of its tools' results
PROMPT, DOCUMENT = 2000, 20_000  # tokens of a task prompt, and of a paper or a trace
ROLLOUT_BYTES = 5e6


class _Work(NamedTuple):
    """Rollouts that share their settings, spread evenly over these tasks."""

    settings: Settings
    tasks: list[Task]
    rollouts: int
    at_once: int  # the most that the schedule lets run together


def forecast(run: Run) -> str:
    settings, work = run.settings, list(_work(run))
    rollouts = sum(part.rollouts for part in work)
    draws = sum(part.rollouts * part.settings.judge.draws for part in work)
    names = [task.id for task in run.tasks]
    judge, train = settings.judge, settings.train
    slots = settings.concurrency or _capacity(settings)
    lines = [
        ("run", f"{'training' if train else 'an evaluation'}, in {run.folder}"),
        ("tasks", f"{len(names):,}: {', '.join(names[:8])}{', …' if names[8:] else ''}"),
        ("steps", f"{train.steps:,} of {train.tasks_per_step} tasks each" if train else ""),
        ("rollouts", f"{rollouts:,} by {settings.agent.model} ({settings.agent.harness})"),
        ("draws", f"{draws:,} by {judge.model or 'a command'} ({judge.harness})" if draws else "none"),
        ("keys", ", ".join(_keys(run.tables))),
        *_costs(run, work),
        ("hours", f"{sum(_hours(part, slots) for part in work):,.1f} with up to {slots:,} rollouts at once"),
        ("disk", _disk(run, rollouts)),
    ]
    notes = [
        f"These are estimates for the whole run. They assume {AGENT_TURNS} turns for each agent and "
        f"{JUDGE_TURNS} for a judge, {WRITTEN} tokens written and {READ:,} read in a turn, prompt caching, "
        f"every time limit used up, and {ROLLOUT_BYTES / 1e6:g} MB kept of a rollout."
    ]
    notes += ["The trainer's own time is left out."] if train else []
    notes += ["Experiments' calls to `sandbox.models` are left out."] if settings.sandbox.models else []
    notes += ["To measure instead, run with `--set limit=1` and read `replica status`."]
    return "\n".join(f"{name:<13} {text}" for name, text in lines if text) + "\n\n" + "\n".join(notes)


def _work(run: Run) -> Iterator[_Work]:
    if not run.settings.train:
        rollouts = len(run.tasks) * run.settings.rollouts_per_task
        yield _Work(run.settings, run.tasks, rollouts, rollouts)
        return
    last = run.settings.train.steps
    starts = sorted({1, *(s["from_step"] for s in run.settings.train.stages if s["from_step"] <= last)})
    for first, end in zip(starts, [*starts[1:], last + 1], strict=True):
        stage = settings_at(run.settings, first)
        assert stage.train
        batch = stage.train.tasks_per_step * stage.rollouts_per_task
        yield _Work(stage, run.tasks, (end - first) * batch, (stage.train.max_staleness + 1) * batch)
        if every := stage.train.eval_every:
            each = len(run.test_tasks) * (stage.train.eval_rollouts or stage.rollouts_per_task)
            yield _Work(stage, run.test_tasks, ((end - 1) // every - (first - 1) // every) * each, each)


def _keys(tables: list[ModelSettings]) -> Iterator[str]:
    named = {key_variable(table): table for table in tables if table.key_variable or not table.urls}
    for variable, table in named.items():
        if variable:
            yield f"{variable} is {'set' if read_key(table) else 'NOT set'}"


def _costs(run: Run, work: list[_Work]) -> Iterator[tuple[str, str]]:
    bills: defaultdict[tuple[str, str], float] = defaultdict(float)
    for role, model, count, turns, prompt in _conversations(run, work):
        if count:
            bills[role, model.model or ""] += count * _conversation(model, turns, prompt)
    for (role, name), dollars in bills.items():
        yield role, f"{_dollars(dollars)} for {name}"
    total, cap = sum(bills.values()), run.settings.max_cost_usd
    yield "cost", _dollars(total) + (f"; the run stops at ${cap:,.2f}" if cap else "")


def _conversations(run: Run, work: list[_Work]) -> Iterator[tuple[str, ModelSettings, int, int, int]]:
    """A role, its model, how many conversations it has, their turns, and their first prompt's tokens."""
    for settings, _, rollouts, _ in work:
        agent, judge = settings.agent, settings.judge
        yield "agent", agent, rollouts, min(agent.max_turns or AGENT_TURNS, AGENT_TURNS), PROMPT
        if coder := settings.coding_agent:
            yield (
                "coding agent",
                coder,
                rollouts,
                min(-(-coder.budget_tokens // WRITTEN), AGENT_TURNS),
                PROMPT,
            )
        if judge.harness != "command":
            turns = 1 if judge.harness == "single" else min(judge.max_turns or JUDGE_TURNS, JUDGE_TURNS)
            yield "judge", judge, rollouts * judge.draws, turns, DOCUMENT
    if needs_rubric(run.settings.judge):
        lacking = {task.id for task in (*run.tasks, *run.test_tasks) if not task.rubric}
        yield "rubric", rubric_writer(run.settings), len(lacking), 1, DOCUMENT


def _conversation(model: ModelSettings, turns: int, prompt: int) -> float:
    """Dollars, or NaN where the price is unknown."""
    total, cached, written = 0.0, 0, min(WRITTEN, model.turn_tokens)
    for turn in range(turns):
        if (length := prompt + turn * (written + READ)) > model.context_tokens and turn:
            break
        usage = Usage(
            input_tokens=length,
            cache_read_tokens=cached,
            cache_write_tokens=length - cached if turns > 1 else 0,
            output_tokens=written,
        )
        price = cost_usd(model.model or "", usage)
        total, cached = total + (math.nan if price is None else price), length
    return total


def _dollars(amount: float) -> str:
    return "unknown" if math.isnan(amount) else f"about ${amount:,.2f}" if amount else "$0"


def _capacity(settings: Settings) -> int:
    """Of this machine, which need not be the one that has the GPUs."""
    try:
        devices = len(usable_devices(settings.sandbox))
    except Stopped:
        devices = 0
    each = settings.sandbox.gpu if isinstance(settings.sandbox.gpu, int) else 1
    return min(policy.capacity(), devices // each or 1 << 30)


def _hours(work: _Work, slots: int) -> float:
    agent, judge = work.settings.agent, work.settings.judge
    hours = fmean(task.info.hours or seconds(agent.time_limit) / 3600 for task in work.tasks)
    hours += seconds(judge.time_limit) / 3600 if judge.draws else 0
    return math.ceil(work.rollouts / min(slots, work.at_once)) * hours


def _disk(run: Run, rollouts: int) -> str:
    papers = sum((task.folder / "paper.pdf").stat().st_size for task in run.tasks)
    text = f"about {_size(papers + rollouts * ROLLOUT_BYTES)} for rollouts"
    if not (train := run.settings.train):
        return text
    if not (named := re.search(r"(?i)(\d+(?:\.\d+)?)([mb])\b", run.settings.agent.model_name)):
        return f"{text}, and checkpoints of unknown size"
    # In transformers of usual shape, an adapter of rank 1 has about the model's parameters to the power 2/3.
    adapter = 4 * train.lora_rank * (float(named[1]) * {"m": 1e6, "b": 1e9}[named[2].lower()]) ** (2 / 3)
    kept = min(train.steps // train.keep_every + train.keep_states, train.steps)
    return f"{text}, and {_size(kept * 3 * adapter)} for checkpoints"  # each with Adam's two moments


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
