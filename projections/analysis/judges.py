"""How far each judge agrees with itself and with the others, and how much of its signal is noise."""

import itertools
from collections.abc import Iterable
from statistics import fmean

import msgspec

from projections.analysis import statistics
from projections.analysis.agents import kind_qualifier, name_apart
from projections.analysis.runs import Rollout, Scoring, Task
from projections.analysis.statistics import DIFFERENCES, Estimate, Interval, group_by

Judges = dict[str, list[Scoring]]  # by name in the report
MOST_DRAWS = 8  # of the noise curve, unless a judge took more


class JudgeSummary(msgspec.Struct, kw_only=True):
    about: str
    rollouts: int
    draws: int  # the most that a rollout has
    kendall_tau: float | None  # None: no task has two draws that each tell its rollouts apart
    kendall_tau_interval: Interval | None
    tasks: int  # with a τ
    noise_share: list[float] | None  # with 1, 2, … draws averaged
    noise_share_intervals: list[Interval | None] | None
    groups: int  # with a noise share


class Agreement(msgspec.Struct):
    """Between two judges' mean scores."""

    first: str
    second: str
    kendall_tau: Estimate


def find_judges(rollouts: Iterable[Rollout]) -> Judges:
    scorings = (one for rollout in rollouts for one in rollout.scorings.values())
    pools = group_by(scorings, lambda one: (one.judge, one.rollout.task.kind))
    names = name_apart(
        [(judge.name, kind_qualifier(kind), judge.model or "command", judge.about) for judge, kind in pools]
    )
    return dict(zip(names, pools.values(), strict=True))


def mean_tau(scores: Iterable[tuple[Task, float, float]], seed: int) -> Estimate:
    """τ-b among each task's rollouts, averaged over the tasks that have one."""
    taus = {
        task: statistics.kendall_tau([row[1] for row in rows], [row[2] for row in rows])
        for task, rows in group_by(scores, lambda row: row[0]).items()
    }
    return statistics.mean(
        ((task.paper, tau) for task, tau in taus.items() if tau is not None), seed, DIFFERENCES
    )


def summarise(scorings: list[Scoring], seed: int) -> JudgeSummary:
    both = [one for one in scorings if 0 in one.draws and 1 in one.draws]
    tau = mean_tau(((one.rollout.task, one.draws[0], one.draws[1]) for one in both), seed)
    draws = max(len(one.draws) for one in scorings)
    most, curves = max(draws, MOST_DRAWS), []
    for group in group_by(scorings, lambda one: (one.rollout.run, one.rollout.group)).values():
        if shares := statistics.noise_shares([list(one.draws.values()) for one in group], most):
            curves.append((group[0].rollout.task.paper, shares))
    noise = [statistics.mean(((paper, shares[k]) for paper, shares in curves), seed) for k in range(most)]
    return JudgeSummary(
        about=scorings[0].judge.about,
        rollouts=len(scorings),
        draws=draws,
        kendall_tau=tau.mean,
        kendall_tau_interval=tau.interval,
        tasks=tau.count,
        noise_share=[fmean(shares[k] for _, shares in curves) for k in range(most)] if curves else None,
        noise_share_intervals=[share.interval for share in noise] if curves else None,
        groups=len(curves),
    )


def agreements(judges: Judges, seed: int) -> list[Agreement]:
    scores = {name: {one.rollout: one.score for one in scorings} for name, scorings in judges.items()}
    return [
        Agreement(first, second, mean_tau(rows, seed))
        for first, second in itertools.combinations(scores, 2)
        if (
            rows := [
                (one.task, a, scores[second][one])
                for one, a in scores[first].items()
                if one in scores[second]
            ]
        )
    ]
