"""Every number of a report. `Findings`, as JSON, is report.json."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from projections.analysis import agents as naming
from projections.analysis import comparison, judges
from projections.analysis.agents import Agents, AgentSummary, sheet_of
from projections.analysis.cases import Case, cases
from projections.analysis.comparison import THRESHOLDS, Curve, HeadToHead, Sheets
from projections.analysis.conditions import budget_differences
from projections.analysis.credit import Credit, credit
from projections.analysis.difficulty import Difficulty, difficulty
from projections.analysis.judges import Agreement, JudgeSummary
from projections.analysis.notes import notes
from projections.analysis.runs import Run, first_scorings, sql
from projections.analysis.second_opinion import SecondOpinion, second_opinions
from projections.analysis.statistics import Estimate, group_by
from projections.analysis.training import Training, training


class RunSummary(msgspec.Struct):
    head: str  # the report is of the log at this hash, or of a moment later
    events: int
    finished: bool
    rollouts: int
    costs: list[dict[str, Any]]  # by role


class Survival(msgspec.Struct):
    split: str | None
    curves: dict[str, Curve]


class Comparison(msgspec.Struct, kw_only=True):
    """Agents with one judge, one kind of task and tasks in common. One with no such peer is alone."""

    agents: list[str]
    kind: str
    judge: str
    unequal_budgets: list[str]
    head_to_head: list[HeadToHead]  # the first is over all their tasks
    survival: list[Survival]
    dimensions: dict[str, dict[str, Estimate]]
    dimension_survival: dict[str, dict[str, Curve]]
    difficulty: dict[str, Difficulty]
    cases: list[Case]


class Findings(msgspec.Struct, kw_only=True):
    seed: int
    cutoff: int | None
    notes: list[str]
    runs: dict[str, RunSummary]
    agents: dict[str, AgentSummary]
    comparisons: list[Comparison]
    survival_thresholds: tuple[float, ...] = THRESHOLDS
    training: dict[str, Training]
    credit: dict[str, Credit]
    judges: dict[str, JudgeSummary]
    judge_agreement: list[Agreement]
    second_opinions: dict[str, SecondOpinion]
    files: list[str] = []


def find(runs: Sequence[Run], cutoff: int | None, seed: int, images: dict[str, bytes]) -> Findings:
    """Adds the plots that the findings name to `images`."""
    agents, panel = naming.find_agents(runs), judges.find_judges(one for run in runs for one in run.rollouts)
    summaries = {name: naming.summarise(rollouts, seed) for name, rollouts in agents.items()}
    comparisons = [_compare(sheets, agents, cutoff, seed, images) for sheets in _comparable(agents)]
    for found in comparisons:
        for name, share in found.head_to_head[0].win_shares.items():
            summaries[name].win_share = share.mean
    return Findings(
        seed=seed,
        cutoff=cutoff,
        notes=notes(runs, agents),
        runs={run.name: _summarise(run) for run in runs},
        agents=summaries,
        comparisons=comparisons,
        training={run.name: training(run, seed) for run in runs if run.ledger.steps},
        credit=credit(agents, seed),
        judges={name: judges.summarise(scorings, seed) for name, scorings in panel.items()},
        judge_agreement=judges.agreements(panel, seed),
        second_opinions=second_opinions(agents, panel, seed),
    )


def _summarise(run: Run) -> RunSummary:
    costs = run.reader.query(sql("costs")).dicts()
    return RunSummary(run.head, run.events, run.ledger.finished, len(run.rollouts), costs)


def _comparable(agents: Agents) -> Iterator[Sheets]:
    def scale(name: str) -> tuple[str, ...]:
        first = agents[name][0]
        return (name,) if first.training else (first.task.kind, first.judge.about)

    sheets = {name: sheet for name in agents if (sheet := sheet_of(first_scorings(agents[name])))}
    for names in group_by(sheets, scale).values():
        yield from comparison.circles({name: sheets[name] for name in names})


def _compare(
    sheets: Sheets, agents: Agents, cutoff: int | None, seed: int, images: dict[str, bytes]
) -> Comparison:
    rollouts, splits = [one for name in sheets for one in agents[name]], list(comparison.by_split(sheets))
    means, curves = comparison.dimensions(sheets, seed)
    return Comparison(
        agents=list(sheets),
        kind=rollouts[0].task.kind,
        judge="; ".join(dict.fromkeys(one.judge.about for one in rollouts)),
        unequal_budgets=budget_differences(one.setup for one in rollouts),
        head_to_head=[comparison.head_to_head(split, part, seed) for split, part in splits],
        survival=[Survival(split, found) for split, part in splits if (found := comparison.survival(part))],
        dimensions=means,
        dimension_survival=curves,
        difficulty={name: difficulty(sheet, cutoff, seed) for name, sheet in sheets.items()},
        cases=cases(sheets, images),
    )
