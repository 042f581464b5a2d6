"""Simulated raters. No person has given any answer in these tests."""

import random

from engine.experiments.study import create_study
from engine.experiments.study.state import Study
from events.log.writer import open_writer
from events.study import RankingSubmitted
from projections.views import VIEWS


def make_study(folder, *simulations, **design):
    runs = [one.write(folder / f"run-{one.agent}") for one in simulations]
    create_study(runs, folder / "study", **design)
    return Study(folder / "study")


def simulate_raters(folder, merit):
    """Each ranks by `merit(candidate, chance)`."""
    study, chance, answers = Study(folder / "study"), random.Random(0), []
    for rater in study.raters:
        for item in study.items.values():
            merits = [merit(candidate, chance) for candidate in item.candidates]
            ranking = tuple(sorted(range(len(merits)), key=merits.__getitem__, reverse=True))
            reasons = {"reasons": ("Simulated.",) * len(merits), "overall": "Simulated."}
            answers.append(RankingSubmitted(rater=rater.rater, item=item.item, ranking=ranking, **reasons))
    with open_writer(folder / "study", VIEWS) as writer:
        writer.append(*answers)
