"""One agent's scores by the papers' year and topic, and on either side of a knowledge cutoff."""

from statistics import fmean

import msgspec

from projections.analysis import statistics
from projections.analysis.agents import Sheet, mean_of, task_mean
from projections.analysis.statistics import Estimate, group_by


class Paper(msgspec.Struct):
    paper: str
    year: int
    mean: float


class Cutoff(msgspec.Struct):
    known: Estimate  # papers of the cutoff's year and before
    later: Estimate
    difference: Estimate


class Difficulty(msgspec.Struct):
    papers: list[Paper]
    slope: Estimate  # of a paper's mean, for each year
    undated_tasks: int
    topics: dict[str, Estimate]
    cutoff: Cutoff | None


def difficulty(sheet: Sheet, cutoff: int | None, seed: int) -> Difficulty:
    infos = {task: scorings[-1].rollout.info for task, scorings in sheet.items()}
    years = {task: info.year for task, info in infos.items() if info.year is not None}
    papers = [
        Paper(paper, year, fmean(task_mean(sheet[task]) for task in tasks))
        for (paper, year), tasks in sorted(group_by(years, lambda task: (task.paper, years[task])).items())
    ]
    topics = group_by(sheet, lambda task: infos[task].topic or "")
    sides = None
    if cutoff is not None:
        known = mean_of(sheet, seed, [task for task in years if years[task] <= cutoff])
        later = mean_of(sheet, seed, [task for task in years if years[task] > cutoff])
        sides = Cutoff(known, later, statistics.contrast(known, later))
    return Difficulty(
        papers,
        statistics.slope(((one.paper, one.year, one.mean) for one in papers), seed),
        len(sheet) - len(years),
        {topic: mean_of(sheet, seed, tasks) for topic, tasks in sorted(topics.items()) if topic},
        sides,
    )
