"""Every analysis, on simulated runs whose truth is known."""

import shutil

import pytest
from pytest import approx

from events.errors import BadInput
from events.log.writer import open_writer
from events.run import RunFinished
from projections.analysis.findings import find
from projections.analysis.runs import read_runs
from projections.views import VIEWS
from tests.simulation import Simulation, tasks


@pytest.fixture
def study(tmp_path):
    def findings(*simulations, cutoff=None):
        folders = [one.write(tmp_path / f"run{at}") for at, one in enumerate(simulations)]
        return find(read_runs(folders), cutoff, 0, {})

    return findings


def flat(score):
    return lambda draw: score


def noted(found, words):
    return any(words in note for note in found.notes)


def test_the_mean_is_of_task_means_and_an_unscored_rollout_is_not_a_zero(study):
    scores = {"p0-fig0": [0.2, 0.4, 0.6], "p1-fig0": [0.9, None, None], "p2-fig0": [None] * 3}
    found = study(Simulation(lambda draw: scores[draw.task][draw.index], tasks(3), size=3))
    agent = found.agents["a"]
    assert (agent.mean, agent.unscored, agent.tasks, agent.win_share) == (approx(0.65), 5, 2, None)
    assert (agent.end_reasons, agent.cost_usd.mean) == ({"finished": 9}, 1.0)
    assert found.runs["run0"].costs[0]["cost_usd"] == 9
    assert noted(found, "no valid draw for 5")


def test_agents_are_compared_on_shared_tasks_in_each_split_and_a_tie_is_no_win(study):
    everything = tasks(8, split="test") | tasks(4)
    mine = [0.8, 0.8, 0.8, 0.5, 0.8, 0.2, 0.2, 1.0]
    found = study(
        Simulation(flat(0.5), dict(list(everything.items())[:7]), "b"),
        Simulation(lambda draw: mine[draw.info.year - 2000], everything),
    )
    assert (found.agents["a"].win_share, found.agents["b"].win_share) == (approx(4 / 7), approx(2 / 7))
    assert found.agents["a"].mean == approx(5.1 / 8)
    (comparison,) = found.comparisons
    both, train, test = comparison.head_to_head
    assert [(one.split, one.tasks) for one in (both, train, test)] == [(None, 7), ("train", 4), ("test", 3)]
    (pair,) = train.pairs
    assert (pair.first, pair.difference.mean, pair.relative_gain.mean) == ("a", approx(0.225), approx(0.45))
    assert pair.difference.p_value == 0.25
    assert test.pairs[0].first == "b"

    curve = comparison.survival[0].curves["a"]
    for threshold, share in zip(found.survival_thresholds, curve.share, strict=True):
        assert share == sum(score >= threshold for score in mine[:7]) / 7
    assert comparison.dimensions["visual_fidelity"]["b"].mean == approx(0.6)
    assert [(case.winner, round(case.margin, 6)) for case in comparison.cases].count(("a", 0.3)) == 3
    assert comparison.cases[0].sides["a"].writeup == "It fell."


def test_an_agent_that_shares_no_task_does_not_spoil_the_others_comparison(study):
    apart = {"other": {"paper": "other"}}
    found = study(Simulation(flat(0.6)), Simulation(flat(0.4), agent="b"), Simulation(flat(1), apart, "c"))
    assert [agent.win_share for agent in found.agents.values()] == [1, 0, None]
    assert noted(found, "a and c are not compared: they share no task")


def test_scores_of_different_judges_are_compared_only_under_a_judge_that_both_have(study):
    found = study(
        Simulation(flat(0.9), judges={"second": flat(0.3)}),
        Simulation(
            flat(0.4), agent="b", judges={"second": flat(0.5)}, settings={"judge": {"model": "openai/x"}}
        ),
    )
    assert [one.agents for one in found.comparisons] == [["a"], ["b"]]
    assert set(found.judges) == {"main (openai/judge)", "main (openai/x)", "second"}
    assert noted(found, "different judges")
    opinion = found.second_opinions["second"]
    assert (opinion.order_holds, opinion.head_to_head[0].win_shares["b"].mean) == (None, 1)


def test_a_task_with_two_rubrics_is_left_out_and_unequal_budgets_are_named(study):
    other = Simulation(flat(0.4), agent="b", settings={"agent": {"time_limit": "2h"}})
    other.rubric = lambda task: "edited" if task == "p0-fig0" else "rubric"
    found = study(Simulation(flat(0.6), settings={"agent": {"time_limit": "1h"}}), other)
    assert found.comparisons[0].head_to_head[0].tasks == 1
    assert found.comparisons[0].unequal_budgets == ["agent.time_limit (60m, 120m)"]
    assert noted(found, "different rubrics")
    assert noted(found, "different budgets")


def test_namesakes_are_pooled_only_when_all_else_is_equal(study):
    found = study(
        Simulation(flat(0.2)),
        Simulation(flat(0.4), settings={"seed": 1, "agent": {"time_limit": "1h"}}),
        Simulation(flat(0.9), settings={"coding_agent": {"model": "openai/stronger"}}),
        Simulation(flat(0.7), rubric=lambda task: "edited"),
    )
    means = {name: agent.mean for name, agent in found.agents.items()}
    assert means == approx({"a (run0, run1)": 0.3, "a (run2)": 0.9, "a (run3)": 0.7})
    assert noted(found, "pools the runs run0, run1")


def test_a_copy_of_a_run_counts_once_and_copies_that_parted_are_refused(tmp_path):
    first = Simulation(flat(0.5)).write(tmp_path / "first")
    second = shutil.copytree(first, tmp_path / "second")
    for folder in (second, first):
        assert [run.name for run in read_runs([first, second, first])] == [
            "second" if folder is first else "first"
        ]
        with open_writer(folder, VIEWS) as writer:
            writer.append(RunFinished())
    with pytest.raises(BadInput, match="copies of one run"):
        read_runs([first, second])


def test_imagined_and_full_scale_tasks_are_reported_apart(study):
    mixed = tasks(2) | {"i": {"paper": "p0", "imagined": "claim"}, "f": {"paper": "p1", "hours": 8}}
    found = study(Simulation(lambda draw: {"i": 0.1, "f": 0.9}.get(draw.task, 0.4), mixed))
    means = {name: agent.mean for name, agent in found.agents.items()}
    assert means == {"a": 0.4, "a (imagined)": 0.1, "a (full scale)": 0.9}
    assert noted(found, "never validated its judge on imagined")
    assert noted(found, "never validated its judge on full scale")


def test_a_group_that_is_still_going_is_pending(study):
    found = study(Simulation(lambda draw: 1 if draw.task == "p1-fig0" else 0.5, pending=["p1-fig0"]))
    assert (found.agents["a"].mean, found.agents["a"].pending, found.agents["a"].unscored) == (0.5, 2, 0)
    assert noted(found, "unfinished")


def test_a_late_judge_leaves_unscored_what_it_failed_on(study):
    judges = {"late": lambda draw: None if draw.task == "p1-fig0" else 0.7}
    agent = study(Simulation(None, draws=0, judges=judges)).agents["a"]
    assert (agent.mean, agent.unscored, agent.pending) == (0.7, 2, 0)


def test_a_run_with_no_draws_has_no_mean_until_a_judge_comes(study):
    found = study(Simulation(None, draws=0), Simulation(None, agent="b", draws=0, judges={"late": flat(0.7)}))
    assert [(one.mean, one.unscored, one.pending) for one in found.agents.values()] == [
        (None, 4, 0),
        (0.7, 0, 0),
    ]
    assert noted(found, "not judged yet")
    assert noted(found, "those of judge late")
    assert found.second_opinions == {}


def test_one_score_gives_no_dimensions_and_an_unknown_price_no_cost(study):
    found = study(Simulation(flat(0.5), dimensions=False, cost=None))
    assert (found.comparisons[0].dimensions, found.credit, found.agents["a"].cost_usd.mean) == ({}, {}, None)
    assert found.runs["run0"].costs[0]["cost_usd"] is None


def test_difficulty_and_the_cutoff_follow_the_years(study):
    dated = tasks(6, 2) | {"undated": {"paper": "undated"}}
    found = study(Simulation(lambda draw: 0.9 - 0.1 * ((draw.info.year or 2009) - 2000), dated), cutoff=2001)
    one = found.comparisons[0].difficulty["a"]
    assert (one.slope.mean, one.slope.papers, one.undated_tasks) == (approx(-0.1), 6, 1)
    assert {topic: mean.mean for topic, mean in one.topics.items()} == approx({"a": 0.7, "b": 0.6})
    assert (one.cutoff.known.mean, one.cutoff.later.mean, one.cutoff.difference.mean) == approx(
        (0.85, 0.55, 0.3)
    )


def test_training_rollouts_and_each_evaluation_stay_apart(study):
    def score(draw):
        return draw.step / 10 + 0.5 * (draw.purpose == "evaluation")

    split = tasks(5, split="test") | tasks(3)
    found = study(Simulation(score, split, steps=3, evaluate_at=(1, 2, 3), pending=["eval3.p4-fig0"]))
    assert (found.agents["a"].mean, found.agents["a"].step) == (approx(0.7), 2)
    assert found.agents["a (training)"].mean == approx(0.2)
    assert [agent.win_share for agent in found.agents.values()] == [None, None]
    curves = found.training["run0"]
    assert [step.mean_reward.mean for step in curves.steps] == approx([0.1, 0.2, 0.3])
    assert [step.carry_forward.mean for step in curves.steps] == approx([0.1, 0.5 / 3, 0.8 / 3])
    assert [step.entropy for step in curves.steps] == [1, 1 / 2, 1 / 3]
    assert {one.step: one.mean.mean for one in curves.evaluations} == approx({1: 0.6, 2: 0.7})


def test_a_stage_that_changes_the_budget_or_the_judge_is_named(study):
    stage = {"from_step": 2, "agent": {"time_limit": "30m"}, "judge": {"model": "openai/new"}}
    found = study(Simulation(flat(0.5), steps=2, settings={"train": {"stages": [stage]}}))
    assert noted(found, "agent.time_limit (60m, 30m), and in the judge")
    assert len(found.judges) == 2


def test_credit_is_told_by_position_and_by_type_of_turn(study):
    credit = study(Simulation(flat(0.5), weights=(1, 4, 3, 0))).credit["a"]
    assert [tenth.mean for tenth in credit.by_position if tenth.count] == [0.5, 2, 1.5, 0]
    by_type = {kind: weight.mean for kind, weight in credit.by_type.items()}
    assert by_type == {"read": 0.5, "delegate": 2, "run": 1.5, "no tool call": 0}


def test_a_judges_tau_is_of_its_first_two_draws_and_skips_tasks_with_none(study):
    draws = {
        "p0-fig0": [[0.1, 0.2, 0.3], [0.1, 0.2, 0.3], [0.9, 0.5, 0.1]],
        "p1-fig0": [[0.1, 0.2, 0.3], [0.2, 0.1, 0.3], [0.9, 0.5, 0.1]],
        "p2-fig0": [[0.5] * 3] * 3,
    }
    found = study(Simulation(lambda d: draws[d.task][d.number][d.index], tasks(3), size=3, draws=3))
    judge = found.judges["main"]
    assert (judge.kendall_tau, judge.tasks, judge.groups) == (approx((1 + 1 / 3) / 2), 2, 2)


def test_the_noise_share_finds_the_simulated_noise(study):
    def score(draw):
        return 0.5 + draw.noise(0.06, draw.index) + draw.noise(0.06, draw.index, draw.number)

    shares = study(Simulation(score, tasks(12), size=24, draws=3)).judges["main"].noise_share
    assert shares == approx([1 / (k + 1) for k in range(1, 9)], abs=0.07)


def test_a_second_judge_shows_which_orders_hold(study):
    found = study(
        *(
            Simulation(flat(first), agent=name, judges={"second": flat(second), "judge": flat(first)})
            for name, first, second in (("c", 0.2, 0.1), ("a", 0.8, 0.5), ("b", 0.6, 0.7))
        )
    )
    second, same = found.second_opinions["second"], found.second_opinions["judge"]
    holds = {(order.first, order.second): order.holds for order in second.orders}
    assert holds == {("a", "b"): False, ("a", "c"): True, ("b", "c"): True}
    assert (second.order_holds, second.independent, same.order_holds, same.independent) == (
        False,
        True,
        True,
        False,
    )
    assert second.gaps["a"].mean == approx(0.3)
    assert found.agents["a"].mean == 0.8


def test_a_reward_that_rises_alone_shows_as_drift(study):
    found = study(Simulation(lambda d: 0.4 + 0.01 * d.step, tasks(4), steps=6, judges={"second": flat(0.4)}))
    drift = found.second_opinions["second"].drift["run0"]
    assert (drift.per_100_steps.mean, drift.steps[6].mean) == approx((1, 0.06))


def test_a_second_judge_with_its_own_rubric_writer_compares_runs_and_says_that_the_texts_differ(study):
    shape = {"judges": {"second": flat(0.5)}, "writer": "openai/writer"}
    found = study(Simulation(flat(0.6), **shape), Simulation(flat(0.4), agent="b", rubric=str.upper, **shape))
    assert found.second_opinions["second"].head_to_head[0].tasks == 2
    assert noted(found, "on 2 of the tasks they differ")
    assert found.agents["a"].win_share is None
