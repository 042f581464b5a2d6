"""The analysis, on simulated raters whose tastes are known."""

import json
from itertools import combinations

import numpy as np
import pytest
from pytest import approx

from engine.experiments.study import analyze_study
from engine.experiments.study.state import Study
from projections.analysis.statistics import group_by, kendall_tau
from tests.engine.experiments.study.raters import make_study, simulate_raters
from tests.simulation import Simulation, tasks


def analysed(folder, merit):
    simulate_raters(folder, merit)
    return json.loads(analyze_study(folder / "study", "json"))


def two_agents(folder, **design):
    def around(level):
        return lambda draw: level + draw.noise(0.03, level, draw.index)

    make_study(
        folder,
        Simulation(around(0.8), tasks(12)),
        Simulation(around(0.4), tasks(12), "b"),
        items=12,
        **design,
    )


def test_simulated_raters_who_follow_the_judge_prefer_its_favourite(tmp_path):
    two_agents(tmp_path)
    assert "Nobody has submitted" in analyze_study(tmp_path / "study")
    found = analysed(tmp_path, lambda one, chance: one.scores["main"])
    assert (found["tau_between_people"]["mean"], found["tau_with_judges"]["main"]["mean"]) == approx((1, 1))
    (preference,) = found["preferences"]
    assert (preference["first"], preference["share"]["mean"]) == ("a", 1)
    assert 0.5 < preference["share"]["interval"][0] < 0.8
    assert found["conclusions"] == [
        "People prefer a to b.",
        "People and judge main agree more than by chance.",
    ]


def test_simulated_raters_who_guess_settle_nothing(tmp_path):
    two_agents(tmp_path)
    found = analysed(tmp_path, lambda one, chance: chance.random())
    rankings = group_by(Study(tmp_path / "study").rankings.values(), lambda one: one.item).values()
    pairs = [pair for item in rankings for pair in combinations([np.argsort(one.ranking) for one in item], 2)]
    assert found["tau_between_people"]["mean"] == approx(np.mean([kendall_tau(*pair) for pair in pairs]))
    assert abs(found["tau_between_people"]["mean"]) < 0.25
    assert [line.startswith("It is open") for line in found["conclusions"]] == [True, True]


def test_a_margin_study_of_simulated_raters_gives_the_binomial_test_and_no_verdict_on_the_agents(tmp_path):
    two_agents(tmp_path, rule="margin", agent="a", raters=1)
    found = analysed(
        tmp_path, lambda one, chance: one.agent == "a" if one.rollout_id[:3] != "p0-" else one.agent == "b"
    )
    assert (found["margin"]["agreed"], found["margin"]["rankings"]) == (11, 12)
    assert found["margin"]["p_value"] == approx((1 + 12 * 2) / 3**12)
    assert found["conclusions"] == [
        "People confirm the judge's clear verdicts for a more often than by chance."
    ]
    assert "cannot show that this agent is better" in analyze_study(tmp_path / "study")


@pytest.mark.parametrize("favourite", ["main", "plain"])
def test_simulated_raters_side_with_the_judge_that_they_follow(tmp_path, favourite):
    def judge(sign):
        return lambda draw: 0.5 + sign * (draw.index - 1) * (draw.info.year - 1999) / 60

    make_study(
        tmp_path, Simulation(judge(1), tasks(20), size=3, judges={"plain": judge(-1)}), rule="disagreement"
    )
    found = analysed(tmp_path, lambda one, chance: one.scores[favourite] + chance.gauss(0, 0.2))
    (disputes,) = found["disputes"]
    assert (disputes["pairs"], disputes["tasks"], disputes["with_first"] > 45) == (
        90,
        10,
        favourite == "main",
    )
    assert found["conclusions"] == [f"On disputed pairs, people side with judge {favourite}."]
    assert "of 90 disputed pairs" in analyze_study(tmp_path / "study")


def test_two_tasks_on_which_simulated_raters_happen_to_agree_settle_nothing(tmp_path):
    make_study(tmp_path, Simulation(lambda draw: draw.index / 3, size=3), raters=1)
    found = analysed(tmp_path, lambda one, chance: one.scores["main"])
    assert found["conclusions"] == ["It is open whether people and judge main agree more than by chance."]
