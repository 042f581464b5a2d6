"""Agents against one another, on the tasks that they share."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean

import msgspec

from events.judging import DIMENSIONS
from projections.analysis import statistics
from projections.analysis.agents import Sheet, mean_of, shared, task_mean
from projections.analysis.runs import Task
from projections.analysis.statistics import TIE, Estimate

Sheets = Mapping[str, Sheet]  # by agent
# Even steps on the paper's axis, −log10(1 − σ), up to 0.99.
THRESHOLDS = tuple(round(1 - 10 ** (-step / 80), 4) for step in range(161))


class Pair(msgspec.Struct):
    """On the tasks that these two share. The first has the higher mean."""

    first: str
    second: str
    difference: Estimate
    relative_gain: Estimate
    win_share: Estimate


class HeadToHead(msgspec.Struct):
    split: str | None  # None: several splits together
    tasks: int  # that all share
    means: dict[str, Estimate]
    win_shares: dict[str, Estimate]  # a tie is nobody's win
    pairs: list[Pair]


class Curve(msgspec.Struct):
    """The share of tasks that score at least each of the thresholds."""

    share: list[float]
    sem: list[float]


def circles(sheets: Sheets) -> list[dict[str, Sheet]]:
    """Agents that share tasks, directly or through another."""
    found: list[set[str]] = []
    for name, sheet in sheets.items():
        linked = [circle for circle in found if any(shared(sheet, sheets[other]) for other in circle)]
        found = [circle for circle in found if circle not in linked] + [{name}.union(*linked)]
    return [{name: sheet for name, sheet in sheets.items() if name in circle} for circle in found]


def by_split(sheets: Sheets) -> Iterator[tuple[str | None, Sheets]]:
    """All splits together, if there are several, and then each among the agents that have it."""
    splits = sorted({task.split for sheet in sheets.values() for task in sheet}, reverse=True)
    if len(splits) > 1:
        yield None, sheets
    for split in splits:
        parts = {name: {t: sheet[t] for t in sheet if t.split == split} for name, sheet in sheets.items()}
        yield split, {name: part for name, part in parts.items() if part}


def head_to_head(split: str | None, sheets: Sheets, seed: int) -> HeadToHead:
    tasks = shared(*sheets.values())
    scores = {task: {name: task_mean(sheet[task]) for name, sheet in sheets.items()} for task in tasks}

    def wins(name: str) -> Iterator[tuple[str, float]]:
        for task, means in scores.items():
            yield task.paper, all(means[name] > means[other] + TIE for other in means if other != name)

    pairs = (pair(*names, sheets, seed) for names in itertools.combinations(sheets, 2))
    return HeadToHead(
        split,
        len(tasks),
        {name: mean_of(sheet, seed, tasks) for name, sheet in sheets.items()},
        {name: statistics.share(wins(name), seed) for name in sheets} if len(sheets) > 1 else {},
        [found for found in pairs if found.difference.count],
    )


def pair(first: str, second: str, sheets: Sheets, seed: int) -> Pair:
    one, other = sheets[first], sheets[second]
    tasks = shared(one, other)
    rows = [(task.paper, task_mean(one[task]), task_mean(other[task])) for task in tasks]
    if math.fsum(a - b for _, a, b in rows) < 0:
        first, second, rows = second, first, [(paper, b, a) for paper, a, b in rows]
    return Pair(
        first,
        second,
        difference(sheets[first], sheets[second], tasks, seed),
        statistics.gain(rows, seed),
        statistics.share(((paper, a > b + TIE) for paper, a, b in rows), seed),
    )


def difference(one: Sheet, other: Sheet, tasks: Iterable[Task], seed: int) -> Estimate:
    return statistics.paired(((t.paper, task_mean(one[t]) - task_mean(other[t])) for t in tasks), seed)


def survival(sheets: Sheets) -> dict[str, Curve]:
    tasks = shared(*sheets.values())
    return {
        name: _curve([task_mean(sheet[task]) for task in tasks]) for name, sheet in sheets.items() if tasks
    }


def dimensions(
    sheets: Sheets, seed: int
) -> tuple[dict[str, dict[str, Estimate]], dict[str, dict[str, Curve]]]:
    """Means and survival curves, by dimension and agent. Both are empty for a judge that gives one score."""
    tasks = shared(*sheets.values())
    tasks = [t for t in tasks if all(one.dimensions for sheet in sheets.values() for one in sheet[t])]
    means: dict[str, dict[str, Estimate]] = {}
    curves: dict[str, dict[str, Curve]] = {}
    for dimension, name in itertools.product(DIMENSIONS if tasks else (), sheets):
        scores = [fmean([one.dimensions[dimension] for one in sheets[name][task]]) for task in tasks]
        papers = [task.paper for task in tasks]
        means.setdefault(dimension, {})[name] = statistics.mean(zip(papers, scores, strict=True), seed)
        curves.setdefault(dimension, {})[name] = _curve(scores)
    return means, curves


def _curve(scores: list[float]) -> Curve:
    count, ordered = len(scores), sorted(scores)
    shares = [(count - bisect.bisect_left(ordered, threshold - TIE)) / count for threshold in THRESHOLDS]
    return Curve(shares, [math.sqrt(share * (1 - share) / max(count - 1, 1)) for share in shares])
