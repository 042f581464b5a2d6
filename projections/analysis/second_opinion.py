"""What becomes of the results under a judge that gave no reward."""

import itertools
from collections.abc import Iterable, Iterator
from statistics import fmean

import msgspec

from projections.analysis import statistics
from projections.analysis.agents import Agents, shared, sheet_of
from projections.analysis.comparison import HeadToHead, by_split, circles, difference, head_to_head
from projections.analysis.judges import Judges
from projections.analysis.runs import Scoring, first_scorings
from projections.analysis.statistics import TIE, Estimate, group_by


class Order(msgspec.Struct):
    """Two agents, on the rollouts that both judges scored."""

    first: str  # ahead under the first judge
    second: str
    by_first_judge: Estimate
    by_this_judge: Estimate
    holds: bool


class Drift(msgspec.Struct):
    """The reward less this judge's score. If it grows over training, the policy may be pleasing its judge."""

    steps: dict[int, Estimate]
    per_100_steps: Estimate


class SecondOpinion(msgspec.Struct):
    independent: bool  # it has another model than the first judge
    order_holds: bool | None  # None: there are no two agents to order
    orders: list[Order]
    head_to_head: list[HeadToHead]
    gaps: dict[str, Estimate]  # by agent: the first judge's mean less this one's
    drift: dict[str, Drift]  # by training run


def second_opinions(agents: Agents, judges: Judges, seed: int) -> dict[str, SecondOpinion]:
    later = {name: [one for one in found if one is not one.rollout.scoring] for name, found in judges.items()}
    return {name: _opinion(agents, scorings, seed) for name, scorings in later.items() if scorings}


def _opinion(agents: Agents, scorings: list[Scoring], seed: int) -> SecondOpinion:
    names = {rollout: name for name, rollouts in agents.items() for rollout in rollouts}
    by_agent = group_by((one for one in scorings if one.rollout in names), lambda one: names[one.rollout])
    by_agent = {name: by_agent[name] for name in agents if name in by_agent}
    evaluated = {name: found for name, found in by_agent.items() if not found[0].rollout.training}
    orders = list(_orders(evaluated, seed))
    trained = group_by((one for one in scorings if one.rollout.training), lambda one: one.rollout.run.name)
    return SecondOpinion(
        independent=all(one.judge.model != one.rollout.judge.model for one in scorings),
        order_holds=all(order.holds for order in orders) if orders else None,
        orders=orders,
        head_to_head=[
            head_to_head(split, sheets, seed)
            for circle in circles({name: sheet_of(found) for name, found in evaluated.items()})
            for split, sheets in by_split(circle)
        ],
        gaps={name: statistics.paired(_task_gaps(found), seed) for name, found in by_agent.items()},
        drift={run: _drift(found, seed) for run, found in trained.items()},
    )


def _orders(by_agent: dict[str, list[Scoring]], seed: int) -> Iterator[Order]:
    twice = {name: [one for one in found if one.rollout.scoring] for name, found in by_agent.items()}
    mine = {name: sheet_of(found) for name, found in twice.items() if found}
    for names in group_by(mine, lambda name: twice[name][0].rollout.judge.about).values():
        theirs = {name: sheet_of(first_scorings(one.rollout for one in twice[name])) for name in names}
        for two in itertools.combinations(names, 2):
            tasks = set(shared(*map(mine.__getitem__, two))) & set(shared(*map(theirs.__getitem__, two)))
            before = difference(theirs[two[0]], theirs[two[1]], tasks, seed)
            if before.mean is None:
                continue
            first, second = two if before.mean >= 0 else two[::-1]
            before, after = (difference(side[first], side[second], tasks, seed) for side in (theirs, mine))
            yield Order(first, second, before, after, _sign(before) == _sign(after))


def _sign(difference: Estimate) -> int:
    mean = difference.mean or 0
    return (mean > TIE) - (mean < -TIE)


def _gaps(scorings: Iterable[Scoring]) -> list[float]:
    return [first.score - one.score for one in scorings if (first := one.rollout.scoring)]


def _task_gaps(scorings: Iterable[Scoring]) -> list[tuple[str, float]]:
    return [(task.paper, fmean(gaps)) for task, found in sheet_of(scorings).items() if (gaps := _gaps(found))]


def _drift(scorings: list[Scoring], seed: int) -> Drift:
    batches = group_by(scorings, lambda one: one.rollout.step or 0)
    gaps = {step: found for step in sorted(batches) if (found := _task_gaps(batches[step]))}
    return Drift(
        {step: statistics.mean(found, seed, statistics.DIFFERENCES) for step, found in gaps.items()},
        statistics.slope(((paper, step / 100, gap) for step in gaps for paper, gap in gaps[step]), seed),
    )
