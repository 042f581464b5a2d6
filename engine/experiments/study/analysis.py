"""`study analyze`: agreement and preference, and what the selection rule lets them show."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import msgspec
import scipy

from engine.experiments.study.selection import dispute
from engine.experiments.study.state import Study
from events.study import ItemChosen, Rule
from projections.analysis import statistics
from projections.analysis.mixed_model import MixedFit, fit_mixed
from projections.analysis.statistics import Estimate, Interval, group_by, spell
from projections.terminal import as_json

_SUPPORTS = {
    "random": "The rollouts are a random sample, so the results hold for these agents on tasks like these.",
    "disagreement": "The rollouts were chosen where two judges disagree. The study can show which judge "
    "people side with there. It cannot show which agent is better, or how well either judge agrees with "
    "people in general.",
    "margin": "The rollouts were chosen where the judge puts one agent far ahead. The study can show whether "
    "people confirm such verdicts. It cannot show that this agent is better on average, or that the judge "
    "is right on close calls.",
}


class Rated(NamedTuple):
    item: ItemChosen
    merits: list[list[int]]  # for each rater, of each candidate: higher is better


class Preference(msgspec.Struct):
    first: str
    second: str
    share: Estimate  # of the pairs of their rollouts in which people put the first's higher


class Disputes(msgspec.Struct):
    first: str
    second: str
    pairs: int  # counted once for each rater
    with_first: int
    tasks: int
    model: MixedFit


class Margin(msgspec.Struct):
    agent: str
    rankings: int
    agreed: int  # put its rollout first
    chance: float
    p_value: float  # of the binomial test, which takes the rankings as independent
    share: Estimate  # whose interval does not


class Results(msgspec.Struct, kw_only=True):
    rule: Rule
    supports: str
    conclusions: list[str] = []
    rankings: int
    planned: int
    raters: int  # who have answered
    tau_between_people: Estimate
    tau_with_judges: dict[str, Estimate]
    preferences: list[Preference]
    disputes: list[Disputes]
    margin: Margin | None


def results(study: Study) -> Results:
    design, seed = study.design, abs(study.design.seed)
    rated = [
        Rated(study.items[item], [[-one.ranking.index(at) for at in range(design.size)] for one in rankings])
        for item, rankings in sorted(group_by(study.rankings.values(), lambda one: one.item).items())
    ]
    judges = dict.fromkeys(
        name for one in study.items.values() for each in one.candidates for name in each.scores
    )
    rivals = [design.judges] if design.rule == "disagreement" else itertools.combinations(judges, 2)
    found = Results(
        rule=design.rule,
        supports=_SUPPORTS[design.rule],
        rankings=len(study.rankings),
        planned=len(study.items) * len(study.raters),
        raters=len({rater for rater, _ in study.rankings}),
        tau_between_people=_tau(rated, _among_people, seed),
        tau_with_judges={name: _tau(rated, functools.partial(_with_judge, name), seed) for name in judges},
        preferences=list(_preferences(rated, seed)),
        disputes=[disputes for two in rivals if (disputes := _disputes(rated, two))],
        margin=_margin(rated, design.agent, seed) if design.agent and rated else None,
    )
    found.conclusions = list(_conclusions(found))
    return found


def _tau(rated: list[Rated], within: Callable[[Rated], float | None], seed: int) -> Estimate:
    """Averaged within each task, and then over the tasks."""
    return statistics.paired(
        ((one.item.paper, tau) for one in rated if (tau := within(one)) is not None), seed
    )


def _among_people(rated: Rated) -> float | None:
    """The mean over all pairs of raters. Rankings have no ties, so it follows from each pair's net votes."""
    if (raters := len(rated.merits)) < 2:
        return None
    pairs = itertools.combinations(range(len(rated.item.candidates)), 2)
    votes = (sum(1 if merit[a] > merit[b] else -1 for merit in rated.merits) for a, b in pairs)
    return fmean((net**2 - raters) / (raters * (raters - 1)) for net in votes)


def _with_judge(judge: str, rated: Rated) -> float | None:
    scores = {at: one.scores[judge] for at, one in enumerate(rated.item.candidates) if judge in one.scores}
    taus = [
        statistics.kendall_tau(list(scores.values()), [merit[at] for at in scores]) for merit in rated.merits
    ]
    return None if None in taus else fmean(tau or 0 for tau in taus)


def _preferences(rated: list[Rated], seed: int) -> Iterator[Preference]:
    wins: defaultdict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
    for item, merits in rated:
        places = group_by(range(len(item.candidates)), [one.agent for one in item.candidates].__getitem__)
        for first, second in itertools.combinations(sorted(places), 2):
            pairs = itertools.product(merits, places[first], places[second])
            wins[first, second].append((item.paper, fmean(merit[a] > merit[b] for merit, a, b in pairs)))
    for (first, second), shares in sorted(wins.items()):
        if fmean(share for _, share in shares) < 0.5:
            first, second, shares = second, first, [(paper, 1 - share) for paper, share in shares]
        yield Preference(first, second, statistics.share(shares, seed))


def _disputes(rated: list[Rated], judges: Sequence[str]) -> Disputes | None:
    counts = []
    for item, merits in rated:
        scored = {
            at: one.scores for at, one in enumerate(item.candidates) if set(judges) <= one.scores.keys()
        }
        sides = [
            (merit[a] > merit[b]) == (scored[a][judges[0]] > scored[b][judges[0]])
            for a, b in itertools.combinations(scored, 2)
            if dispute(scored[a], scored[b], judges)
            for merit in merits
        ]
        counts += [(sum(sides), len(sides))] if sides else []
    if not counts:
        return None
    hits, pairs = map(sum, zip(*counts, strict=True))
    return Disputes(judges[0], judges[1], pairs, hits, len(counts), fit_mixed(counts))


def _margin(rated: list[Rated], agent: str, seed: int) -> Margin:
    agreed = [
        (item.paper, item.candidates[merit.index(0)].agent == agent)
        for item, merits in rated
        for merit in merits
    ]
    hits, chance = sum(hit for _, hit in agreed), 1 / len(rated[0].item.candidates)
    p_value = float(scipy.stats.binomtest(hits, len(agreed), chance).pvalue)
    return Margin(agent, len(agreed), hits, chance, p_value, statistics.share(agreed, seed))


def _side(interval: Interval | None, bar: float) -> int:
    """1 or -1 where the whole interval is above or below the bar, and otherwise 0."""
    return (interval[0] > bar) - (interval[1] < bar) if interval else 0


def _conclusions(found: Results) -> Iterator[str]:
    """Only those that the rule supports."""
    if not found.rankings:
        yield "Nobody has submitted a ranking yet."
    elif found.rule == "random":
        for one in found.preferences:
            if _side(one.share.interval, 0.5):
                yield f"People prefer {one.first} to {one.second}."
            else:
                yield f"It is open whether people prefer {one.first} or {one.second}."
        for judge, tau in found.tau_with_judges.items():
            # A few tasks with one τ have an interval of no width, so the test decides.
            yield (
                f"It is open whether people and judge {judge} agree more than by chance.",
                f"People and judge {judge} agree more than by chance.",
                f"People and judge {judge} agree less than by chance.",
            )[_side(tau.interval, 0) if (tau.p_value or 1) < 0.05 else 0]
    elif margin := found.margin:
        yield (
            f"It is open whether people confirm the judge's clear verdicts for {margin.agent}.",
            f"People confirm the judge's clear verdicts for {margin.agent} more often than by chance.",
            f"People confirm the judge's clear verdicts for {margin.agent} less often than by chance.",
        )[_side(margin.share.interval, margin.chance)]
    else:
        for two in found.disputes:
            yield (
                "It is open which judge people side with on disputed pairs.",
                f"On disputed pairs, people side with judge {two.first}.",
                f"On disputed pairs, people side with judge {two.second}.",
            )[_side(two.model.interval, 0.5)]


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _lines(found: Results) -> Iterator[str]:
    yield f"{found.rankings} of {found.planned} rankings are in, from {_some(found.raters, 'rater')}."
    yield "Brackets are 95% intervals.\n"
    yield f"τ between people: {spell(found.tau_between_people, '.2f')}"
    for judge, tau in found.tau_with_judges.items():
        yield f"τ between people and judge {judge}: {spell(tau, '.2f')}"
    for one in found.preferences:
        tasks = _some(one.share.count, "task")
        yield f"{one.first} above {one.second}: {spell(one.share, '.0%')}, on {tasks}"
    for two in found.disputes:
        model, typical = two.model, Estimate(two.model.probability, two.model.interval, papers=two.tasks)
        yield (
            f"With judge {two.first} against judge {two.second}: {two.with_first} of {two.pairs} "
            f"disputed pairs, in {_some(two.tasks, 'task')}. "
            f"With a task effect: {spell(typical, '.0%')}"
            + ("" if model.p_value is None else f", p = {model.p_value:.3g}")
        )
    if margin := found.margin:
        yield (
            f"{margin.agent} first: {margin.agreed} of {margin.rankings} rankings, "
            f"{spell(margin.share, '.0%')}. "
            f"Binomial test against {margin.chance:.0%}: p = {margin.p_value:.3g}"
        )
    yield f"\nRule: {found.rule}. {found.supports}"
    yield from (f"- {conclusion}" for conclusion in found.conclusions)


def analyze_study(folder: Path, form: str = "text") -> str:
    found = results(Study(folder))
    return as_json(found) if form == "json" else "\n".join(_lines(found))
