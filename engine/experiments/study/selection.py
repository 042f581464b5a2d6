"""The three rules by which rollouts are chosen. Each returns every item that meets it, in order of use."""

import itertools
import random
from collections.abc import Mapping, Sequence
from statistics import median, pstdev
from typing import NamedTuple

from projections.analysis.runs import Rollout
from projections.analysis.statistics import TIE, group_by

DISPUTE = 0.02  # by which each of two judges must prefer its own side
MARGIN = 0.2


class Entry(NamedTuple):
    rollout: Rollout
    agent: str
    scores: dict[str, float]  # by judge


Item = list[Entry]  # of one task


def dispute(one: Mapping[str, float], other: Mapping[str, float], judges: Sequence[str]) -> float:
    """The lesser of two judges' margins where they order two rollouts oppositely, and otherwise 0."""
    first, second = (one[judge] - other[judge] for judge in judges)
    least = min(abs(first), abs(second))
    return least if first * second < 0 and least > DISPUTE + TIE else 0.0


def at_random(tasks: list[Item], size: int, chance: random.Random) -> list[Item]:
    """Tasks that every agent tried, with the agents taking turns. No score is looked at."""
    agents = {entry.agent for task in tasks for entry in task}
    full = [task for task in tasks if len(task) >= size and {entry.agent for entry in task} == agents]
    return [_in_turns(task, chance)[:size] for task in chance.sample(full, len(full))]


def by_margin(tasks: list[Item], judge: str, agent: str, chance: random.Random) -> list[Item]:
    """A rollout of `agent`, and two of the others that are far behind it."""
    items = []
    for task in _scored(chance.sample(tasks, len(tasks)), [judge]):
        others = [entry for entry in task if entry.agent != agent]
        rivals = min(len({entry.agent for entry in others}), 2)
        for leader in (entry for entry in chance.sample(task, len(task)) if entry.agent == agent):
            behind = [one for one in others if leader.scores[judge] - one.scores[judge] >= MARGIN - TIE]
            two = _in_turns(behind, chance)[:2]
            if len(two) == 2 and len({entry.agent for entry in two}) == rivals:
                items.append([leader, *two])
                break
    return items


def by_disagreement(tasks: list[Item], judges: Sequence[str], size: int) -> list[Item]:
    """Tasks more spread than the median under both judges, the most disputed first, one for each paper."""

    def disputes(entries: Sequence[Entry]) -> tuple[float, float]:
        """The share of pairs that are disputed, and to break ties by how much."""
        pairs = [
            dispute(one.scores, other.scores, judges) for one, other in itertools.combinations(entries, 2)
        ]
        return sum(map(bool, pairs)) / len(pairs), sum(pairs)

    def most_disputed(task: Item) -> Item:
        chosen = list(max(itertools.combinations(task, 2), key=disputes))
        while len(chosen) < size:
            chosen.append(
                max((one for one in task if one not in chosen), key=lambda e: disputes([*chosen, e]))
            )
        return chosen

    if not (tasks := [task for task in _scored(tasks, judges) if len(task) >= size]):
        return []
    spreads = [[pstdev(entry.scores[judge] for entry in task) for judge in judges] for task in tasks]
    medians = [median(column) for column in zip(*spreads, strict=True)]
    wide = [
        task
        for task, spread in zip(tasks, spreads, strict=True)
        if all(own > usual + TIE for own, usual in zip(spread, medians, strict=True)) and disputes(task)[0]
    ]
    papers = group_by(sorted(wide, key=disputes, reverse=True), lambda task: task[0].rollout.task.paper)
    return [most_disputed(found[0]) for found in papers.values()]


def _scored(tasks: list[Item], judges: Sequence[str]) -> list[Item]:
    return [[entry for entry in task if all(judge in entry.scores for judge in judges)] for task in tasks]


def _in_turns(entries: Item, chance: random.Random) -> Item:
    """Shuffled, with one rollout of each agent before a second of any."""
    hands = list(group_by(chance.sample(entries, len(entries)), lambda entry: entry.agent).values())
    chance.shuffle(hands)
    return [entry for round_ in itertools.zip_longest(*hands) for entry in round_ if entry]
