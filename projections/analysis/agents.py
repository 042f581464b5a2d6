"""Which rollouts count as one agent's, and under which name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import msgspec

from projections.analysis import statistics
from projections.analysis.runs import KINDS, PUBLISHED, Rollout, Run, Scoring, Task, first_scorings
from projections.analysis.statistics import Estimate, Interval, group_by

Agents = dict[str, list[Rollout]]  # by name in the report
Sheet = dict[Task, list[Scoring]]  # one agent under one judge


class AgentSummary(msgspec.Struct, kw_only=True):
    mean: float | None  # of its task means
    interval: Interval | None
    win_share: float | None = None  # None: no other agent is comparable
    unscored: int
    pending: int  # in groups that are not scored yet
    rollouts: int
    tasks: int
    papers: int
    kind: str
    purpose: str
    step: int | None  # that a training run's evaluation was made at
    runs: list[str]
    judges: list[str]
    splits: dict[str, Estimate]
    end_reasons: dict[str, int]
    cost_usd: Estimate  # of a rollout, judging included; no mean where a price is unknown


def sheet_of(scorings: Iterable[Scoring]) -> Sheet:
    return group_by(scorings, lambda scoring: scoring.rollout.task)


def task_mean(scorings: Iterable[Scoring]) -> float:
    return fmean([scoring.score for scoring in scorings])


def mean_of(sheet: Sheet, seed: int, tasks: Iterable[Task] | None = None) -> Estimate:
    chosen = sheet if tasks is None else tasks
    return statistics.mean(((task.paper, task_mean(sheet[task])) for task in chosen), seed)


def shared(*sheets: Sheet) -> list[Task]:
    """The tasks that all have, with the same gold plot, caption and rubric."""
    return sorted(
        task
        for task in set(sheets[0]).intersection(*sheets)
        if len({frozenset().union(*(one.basis for one in sheet[task])) for sheet in sheets}) == 1
    )


def name_apart(descriptions: Sequence[Sequence[str]]) -> list[str]:
    """Each is a name and then qualifiers. A qualifier is shown only where it tells namesakes apart."""
    shown = [tuple(parts[:1]) for parts in descriptions]
    for level in range(1, max(map(len, descriptions), default=0)):
        for namesakes in group_by(range(len(shown)), shown.__getitem__).values():
            if len({descriptions[at][level] for at in namesakes}) > 1:
                for at in namesakes:
                    shown[at] += tuple(filter(None, [descriptions[at][level]]))
    names: list[str] = []
    for first, *qualifiers in shown:
        name = f"{first} ({', '.join(qualifiers)})" if qualifiers else first
        while name in names:
            name += "′"
        names.append(name)
    return names


def kind_qualifier(kind: str) -> str:
    return "" if kind == PUBLISHED else kind


def run_names(rollouts: Iterable[Rollout]) -> list[str]:
    return list(dict.fromkeys(rollout.run.name for rollout in rollouts))


def find_agents(runs: Sequence[Run]) -> Agents:
    pools: list[list[Rollout]] = []
    for part in (part for run in runs for part in _parts(run)):
        if pool := next((pool for pool in pools if _is_same_agent(pool, part)), None):
            pool += part
        else:
            pools.append(part)
    pools.sort(key=lambda pool: (KINDS.index(pool[0].task.kind), pool[0].training))
    descriptions = [
        (one.agent, kind_qualifier(one.task.kind), "training" * one.training, ", ".join(run_names(pool)))
        for pool in pools
        for one in pool[:1]
    ]
    return dict(zip(name_apart(descriptions), pools, strict=True))


def _parts(run: Run) -> Iterator[list[Rollout]]:
    """Of a training run's evaluations, the last complete one stands for the agent."""
    evaluations = group_by((one for one in run.rollouts if not one.training), lambda one: one.step or 0)
    last = max(evaluations, key=lambda step: (step not in run.incomplete, step), default=0)
    for rollouts in (evaluations.get(last, []), [one for one in run.rollouts if one.training]):
        yield from group_by(rollouts, lambda one: one.task.kind).values()


def _is_same_agent(*parts: list[Rollout]) -> bool:
    if any(part[0].run.trains for part in parts):
        return False
    conditions = {
        frozenset((one.agent, one.task.kind, one.setup, one.judge) for one in part) for part in parts
    }
    if len(conditions) > 1:
        return False
    first, second = (sheet_of(first_scorings(part)) for part in parts)
    return len(shared(first, second)) == len(first.keys() & second.keys())


def summarise(rollouts: list[Rollout], seed: int) -> AgentSummary:
    sheet, first = sheet_of(first_scorings(rollouts)), rollouts[0]
    whole, settled = mean_of(sheet, seed), [one for one in rollouts if one.settled]
    costs = [(one.task.paper, one.cost_usd) for one in settled if one.cost_usd is not None]
    return AgentSummary(
        mean=whole.mean,
        interval=whole.interval,
        unscored=sum(one.scoring is None for one in settled),
        pending=len(rollouts) - len(settled),
        rollouts=len(rollouts),
        tasks=whole.count,
        papers=whole.papers,
        kind=first.task.kind,
        purpose="training" if first.training else "evaluation",
        step=None if first.training else first.step,
        runs=run_names(rollouts),
        judges=list(dict.fromkeys(one.judge.about for one in rollouts)),
        splits={
            split: mean_of(sheet, seed, tasks)
            for split, tasks in sorted(group_by(sheet, lambda task: task.split).items())
        },
        end_reasons=dict(Counter(one.end_reason for one in rollouts if one.end_reason).most_common()),
        cost_usd=statistics.mean(costs if len(costs) == len(settled) else [], seed, statistics.AMOUNTS),
    )
