import anyio
import pytest

from engine.config import load_settings
from events.errors import BadInput, Stopped
from projections.stages import settings_at
from tests.engine.school import School
from tests.lab import ROOT

PLANS = "SELECT DISTINCT step, task_id FROM rollouts WHERE purpose = 'training' ORDER BY ALL"
VERSIONS = """SELECT step, min(policy_version), max(policy_version) FROM rollouts
JOIN turns USING (rollout_id) WHERE purpose = '{}' GROUP BY step ORDER BY step"""


@pytest.fixture
def school(tmp_path, monkeypatch):
    return School(tmp_path, monkeypatch)


async def until(condition):
    with anyio.fail_after(120):
        while not condition():
            await anyio.sleep(0.01)


def test_with_no_staleness_each_batch_samples_from_the_step_before_it(school):
    school.run()
    assert school.sql(VERSIONS.format("training")) == [(1, 0, 0), (2, 1, 1), (3, 2, 2)]
    assert [adapter for _, adapter in sorted(school.seen.items())][::2] == [None, "adapter 1", "adapter 2"]
    assert sorted(task for _, task in school.sql(PLANS)) == ["a", "b", "c"]


def test_rollouts_run_ahead_as_far_as_max_staleness_and_no_further(school):
    async def before_step(step):
        await until(lambda: len(school.seen) >= 2 * min(step + 2, 5))
        await anyio.sleep(0.2)

    school.before_step = before_step
    school.run("train.steps=5", "train.max_staleness=2")
    assert school.sql(VERSIONS.format("training")) == [(1, 0, 0), (2, 0, 0), (3, 0, 0), (4, 1, 1), (5, 2, 2)]


def test_a_slow_rollout_is_waited_for_and_gets_new_weights_in_flight(school):
    async def act(request):
        if request.key.startswith("s2.") and request.key.endswith(".1/agent") and len(request.messages) > 2:
            await until(lambda: any(name.startswith("s3.") for name in school.seen))
        return ""

    async def before_step(step):
        await until(lambda: len(school.seen) >= 4)

    school.act, school.before_step = act, before_step
    school.run("train.max_staleness=1", "agent.max_turns=2")
    slow = "SELECT policy_version FROM turns WHERE rollout_id LIKE 's2.%.1' ORDER BY turn"
    assert school.column(slow) == [0, 1]
    assert school.column("SELECT mean_reward FROM steps ORDER BY step") == [0.05] * 3


def test_a_stage_changes_settings_from_its_step_on(school):
    stage = "{from_step = 3, rollouts_per_task = 3, judge.draws = 2, train.tasks_per_step = 2}"
    school.run(f"train.stages=[{stage}]")
    counts = """SELECT step, count(DISTINCT rollout_id), count(*) FROM rollouts
    JOIN judge_draws USING (rollout_id) GROUP BY step ORDER BY step"""
    assert school.sql(counts) == [(1, 2, 2), (2, 2, 2), (3, 6, 12)]


def test_an_evaluation_keeps_its_adapter_while_training_goes_on(school):
    async def act(request):
        if request.key.startswith("eval2."):
            await until(lambda: school.adapters["latest"][0] == 4)
        return ""

    school.act = act
    school.run("train.steps=4", "train.eval_every=2", "train.eval_rollouts=1")
    assert school.sql(VERSIONS.format("evaluation")) == [(2, 2, 2), (4, 4, 4)]
    assert school.seen["eval2.held.0"] == "adapter 2"
    assert "held" not in {task for _, task in school.sql(PLANS)}


def test_a_resumed_run_keeps_its_place_in_the_epoch_and_finishes_its_evaluation(school):
    changes = ("train.steps=4", "train.tasks_per_step=2", "train.max_staleness=1", "train.eval_every=2")
    school.run(*changes, out=school.folder / "unbroken")

    async def act(request):
        if request.key.startswith("eval2."):
            raise Stopped("The power failed.")
        return ""

    calm, school.act = school.act, act
    with pytest.raises(Stopped, match="power"):
        school.run(*changes)
    school.act = calm
    school.run(*changes)
    everything = "SELECT rollout_id, attempt, turns, reward IS NULL FROM rollouts ORDER BY ALL"
    assert school.sql(everything) == school.sql(everything, school.folder / "unbroken")
    # The stop may interrupt all of a batch's calls, which leaves it nothing to learn.
    steps = "SELECT step FROM steps UNION ALL SELECT step FROM skipped_steps ORDER BY step"
    assert school.column(steps) == [1, 2, 3, 4]
    assert school.seen["eval2.held.0"] == "adapter 2"


def test_a_finished_run_goes_on_when_it_is_given_more_steps(school):
    school.run("train.steps=1")
    school.run()
    assert school.sql(VERSIONS.format("training")) == [(1, 0, 0), (2, 1, 1), (3, 2, 2)]
    assert sorted(task for _, task in school.sql(PLANS)) == ["a", "b", "c"]


def test_an_edited_task_is_a_new_version_from_its_next_group_on(school):
    async def before_step(step):
        (school.tasks / "a/caption.md").write_text("Corrected." if step == 1 else "")

    school.before_step = before_step
    school.run("only=[a]")
    versions = "SELECT DISTINCT step, task_version FROM rollouts ORDER BY step"
    (_, first), *later = school.sql(versions)
    assert later == [(2, first + 1), (3, first + 1)]  # the half-saved caption is not taken
    told = (
        "SELECT DISTINCT left(rollout_id, 2) FROM events WHERE data::VARCHAR LIKE '%Corrected.%' ORDER BY 1"
    )
    assert school.column(told) == ["s2", "s3", None]


def test_training_stops_when_over_a_fifth_is_unscored_and_resumes_with_the_same_rollouts(school):
    changes = ("train.steps=1", "rollouts_per_task=5")
    with pytest.raises(Stopped, match="2 of the 5 rollouts of step 1 are unscored"):
        school.run(*changes, "judge.command=grep '0.[012]' score")
    assert school.sql("SELECT * FROM steps") == []
    school.seen.clear()
    school.run(*changes, "judge.command=grep '0.[0123]' score")  # a fifth is borne
    assert school.seen == {}
    assert school.column("SELECT reward FROM rollouts ORDER BY rollout_id") == [0, 0.1, 0.2, 0.3, None]
    assert school.column("SELECT mean_reward FROM steps") == [pytest.approx(0.15)]


def test_a_batch_with_nothing_to_learn_leaves_the_adapter_as_it_was(school):
    async def act(request):
        return "echo 1 > score" if request.key.startswith("s2.") else ""

    school.act = act
    school.run()
    assert school.column("SELECT step FROM skipped_steps") == [2]
    assert {adapter for name, adapter in school.seen.items() if name.startswith("s3.")} == {"adapter 1"}


def test_another_run_trains_on_from_a_saved_step_or_evaluates_it(school):
    school.run()
    start = (f"agent.from_run={school.out}", "agent.from_step=2")
    school.seen.clear()
    school.run(*start, "train.steps=1", out=school.folder / "ablation")
    assert set(school.seen.values()) == {"adapter 2"}
    school.config.write_text(school.config.read_text().partition("[train]")[0])
    school.seen.clear()
    school.run(*start, "split=test", out=school.folder / "evaluation")
    assert school.seen == {"held.0": "adapter 2", "held.1": "adapter 2"}
    with pytest.raises(BadInput, match=r"no adapter for step 9.*\[1, 2, 3\]"):
        school.run(start[0], "agent.from_step=9", out=school.folder / "wrong")


def test_the_faraday_example_is_the_papers_lineage():
    settings = load_settings(ROOT / "examples/faraday.toml")

    def at(step):
        now = settings_at(settings, step)
        tool, train = now.coding_agent.model_name, now.train
        return train.learning_rate, train.max_staleness, tool, now.agent.time_limit, now.judge.draws

    assert at(1) == at(100) == (3e-6, 4, "gpt-5.4-mini", "30m", 1)
    assert at(101) == at(382) == (6e-6, 3, "gpt-5.4-mini", "30m", 1)
    assert at(383) == at(489) == (6e-6, 3, "gpt-5.5", "60m", 1)
    assert at(490) == at(659) == (6e-6, 3, "gpt-5.5", "60m", 3)
    assert [settings_at(settings, step).judge.credit for step in (489, 490)] == ["uniform", "turn"]
    assert settings.train.steps * settings.train.tasks_per_step * settings.rollouts_per_task == 52_720
