import hashlib
import shutil
from collections import Counter

import pytest

from engine.experiments.study import create_study
from engine.experiments.study.selection import dispute
from engine.experiments.study.state import Study
from events.errors import BadInput
from events.log.reader import Reader
from projections.audit import audit
from tests.engine.experiments.study.raters import make_study
from tests.simulation import Simulation, tasks


def half(draw):
    return 0.5


def chosen(study):
    return [[(one.agent, one.rollout_id) for one in item.candidates] for item in study.items.values()]


def test_the_default_is_a_seeded_sample_of_the_test_split_that_no_score_can_change(tmp_path):
    split = tasks(10, split="test") | tasks(3)
    judged, unjudged, other = (
        make_study(
            tmp_path / str(at),
            *(Simulation(lambda d: 0.5 + d.noise(0.2, d.index), split, name, 4, draws) for name in "ab"),
            items=4,
            size=6,
            seed=seed,
        )
        for at, (draws, seed) in enumerate(((1, 0), (0, 0), (1, 1)))
    )
    assert chosen(judged) == chosen(unjudged) != chosen(other)
    assert (judged.design.rule, judged.design.split, judged.design.eligible) == ("random", "test", 7)
    assert not {item.paper for item in judged.items.values()} & {"p0", "p1", "p2"}
    assert [Counter(agent for agent, _ in set(item)) for item in chosen(judged)] == [{"a": 3, "b": 3}] * 4
    assert (
        len({rater.showings for rater in judged.raters}) == len({rater.token for rater in judged.raters}) == 3
    )


def test_a_study_is_complete_without_its_runs_and_its_audit_misses_no_blob(tmp_path):
    study = make_study(tmp_path, Simulation(half, size=3, files={"run.py": b"print(1)"}))
    shutil.rmtree(tmp_path / "run-a")
    reader = Reader((tmp_path / "study").rename(tmp_path / "moved"))
    assert audit(reader).problems == []
    reader.blobs.path(study.items[0].candidates[0].work.files["run.py"]).unlink()
    assert not audit(reader).ok


def test_a_file_that_training_pruned_is_listed_and_not_shown(tmp_path):
    run = Simulation(half, size=3, files={"data.csv": b"1,2"}).write(tmp_path / "run")
    Reader(run).blobs.path(hashlib.sha256(b"1,2").hexdigest()).unlink()
    create_study([run], tmp_path / "study")
    assert Study(tmp_path / "study").items[0].candidates[0].work.files["data.csv"] is None


def test_the_margin_rule_takes_triplets_that_one_agent_leads_by_a_fifth(tmp_path):
    leads = {"p0-fig0": [0.7, 0.5], "p1-fig0": [0.69, 0.1], "p2-fig0": [0.9, 0.9]}
    study = make_study(
        tmp_path,
        Simulation(lambda draw: leads[draw.task][draw.index], tasks(3)),
        Simulation(half, tasks(3), "b"),
        Simulation(lambda draw: 0.8 if draw.task == "p2-fig0" else 0.1, tasks(3), "c"),
        rule="margin",
        agent="a",
    )
    (item,) = study.items.values()
    assert item.task_id == "p0-fig0"
    assert {one.agent: one.scores["main"] for one in item.candidates} == {"a": 0.7, "b": 0.5, "c": 0.1}


def test_the_disagreement_rule_takes_wide_tasks_most_disputed_first_and_one_for_each_paper(tmp_path):
    wide, narrow = [0.1, 0.4, 0.6, 0.9], [0.45, 0.5, 0.5, 0.55]
    others = {
        "p0-fig0": [0.4, 0.1, 0.6, 0.9],
        "p1-fig0": [0.4, 0.6, 0.1, 0.9],
        "p1-fig1": wide[::-1],
        "p2-fig0": wide,
    }
    simulation = Simulation(
        lambda draw: (wide if draw.task in others else narrow)[draw.index],
        tasks(5, 2),
        size=4,
        judges={"plain": lambda draw: others.get(draw.task, narrow[::-1])[draw.index]},
    )
    study = make_study(tmp_path, simulation, rule="disagreement")
    assert study.design.judges == ("main", "plain")
    assert [item.task_id for item in study.items.values()] == ["p1-fig1", "p0-fig0"]
    assert {"p0-fig0.0", "p0-fig0.1"} < {one.rollout_id for one in study.items[1].candidates}


def test_a_pair_is_disputed_only_past_two_hundredths_under_both_judges():
    middle = {"x": 0.5, "y": 0.5}
    assert dispute(middle, {"x": 0.53, "y": 0.4}, "xy")
    assert not dispute(middle, {"x": 0.52, "y": 0.4}, "xy")
    assert not dispute(middle, {"x": 0.6, "y": 0.6}, "xy")


def test_a_design_that_cannot_be_met_is_explained_and_leaves_nothing(tmp_path):
    run = Simulation(half, size=3).write(tmp_path / "run")
    for design, words in (
        ({"size": 6}, "has 6 finished rollouts"),
        ({"raters": 0}, "--raters"),
        ({"split": "test"}, "these runs have: train"),
        ({"rule": "margin"}, "needs --agent, as one of: a"),
        ({"rule": "margin", "agent": "a"}, "In no task"),
        ({"rule": "margin", "agent": "a", "judges": ["x"]}, "These runs have: main"),
        ({"rule": "disagreement"}, "two judges"),
        ({"rule": "disagreement", "judges": ["main", "main"]}, "two judges"),
        ({"agent": "a"}, "margin rule alone"),
        ({"judges": ["main"]}, "looks at no score"),
    ):
        with pytest.raises(BadInput, match=words):
            create_study([run], tmp_path / "study", **design)
    with pytest.raises(BadInput, match="exists"):
        create_study([run], run)
    with pytest.raises(BadInput, match="holds no study"):
        Study(run)
    assert list(tmp_path.iterdir()) == [run]
