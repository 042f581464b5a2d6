import shutil

from events.log.reader import Reader
from projections.audit import audit
from tests.scripted import Http, say, shell, turns, verdict

SCORES = "SELECT judge, count(score), avg(score) FROM judge_draws GROUP BY 1 ORDER BY 1"


def rejudge(lab, name, *changes, status=0):
    done = lab.cli(
        "rejudge", lab.out, "--name", name, *(f"--set={change}" for change in changes), status=status
    )
    assert audit(Reader(lab.out)).problems == []
    return done


def test_a_moved_run_is_judged_again_from_its_folder_alone_and_its_rewards_stay(lab):
    (data := lab.folder / "data").mkdir()
    lab.run("rollouts_per_task=2", f'sandbox.mounts={{"/data" = "{data}"}}')
    credit = lab.sql("SELECT * FROM credits ORDER BY rollout_id")
    shutil.rmtree(lab.tasks)
    data.rmdir()
    lab.out = lab.out.rename(lab.folder / "moved")
    look = say("", shell("cat writeup.md ../judge/rubric.md"))
    lab.server.scripts["other"] = turns(look, verdict(0.25, [1, 1]))
    assert "has no /data" in rejudge(lab, "second", "judge.model=openai/other").stderr
    assert "Notes.\nScore it." in lab.server.asked("other")[-1].last
    assert lab.sql(SCORES) == [("main", 2, 0.5), ("second", 2, 0.25)]
    assert lab.sql("SELECT * FROM credits ORDER BY rollout_id") == credit
    assert {path.name for path in lab.out.iterdir()} == {"events.duckdb", "blobs", ".lock"}


def test_it_resumes_where_it_stopped_repeats_nothing_and_adds_draws(lab):
    lab.run("rollouts_per_task=2")
    answers = iter([verdict(1, [1, 1]), Http(402)])
    lab.server.scripts["other"] = lambda asked: next(answers, verdict(1, [1, 1]))
    rejudge(lab, "second", "judge.model=openai/other", "concurrency=1", status=1)
    rejudge(lab, "second")
    assert len(lab.server.asked("other")) == 3
    rejudge(lab, "second", "judge.draws=2")
    assert (len(lab.server.asked("other")), lab.sql(SCORES)[1]) == (5, ("second", 4, 1))
    assert "judge.model" in rejudge(lab, "second", "judge.model=openai/judge", status=2).stderr


def test_another_rubric_writer_or_the_baseline_prompt_changes_only_this_judges_guide(lab):
    lab.run()
    lab.server.scripts["writer"] = lambda asked: say("A second rubric.")
    rejudge(lab, "rubrics", "rubric.model=openai/writer", f"rubric.base_url={lab.server.url}")
    assert "A second rubric." in lab.server.asked("judge")[-1].text
    rejudge(lab, "plain", "judge.prompt=baseline")
    assert not any(guide in lab.server.asked("judge")[-1].text for guide in ("A second rubric.", "Score it."))
    assert lab.column("SELECT count(DISTINCT rubric) FROM judge_draws") == [3]
    assert (lab.tasks / "one/rubric.md").read_text() == "Score it."


def test_rollouts_that_were_never_judged_get_their_tasks_own_rubric(lab):
    lab.run("judge.draws=0")
    shutil.rmtree(lab.tasks)
    rejudge(lab, "first", "judge.draws=1")
    assert "Score it." in lab.server.asked("judge")[-1].text


def test_bad_input_is_named_and_adds_nothing_to_the_log(lab):
    lab.run()
    head = Reader(lab.out).head()
    for name, change, word in (
        ("main", "judge.draws=1", "--name"),
        ("x", "agent.model=openai/other", "agent.model"),
        ("x", "judge.draws=0", "judge.draws"),
        ("x", "max_cost_usd=5", "price"),
        ("x", "judge.model=anthropic/other", "ANTHROPIC_API_KEY"),
    ):
        assert word in lab.cli("rejudge", lab.out, "--name", name, "--set", change, status=2).stderr
    assert Reader(lab.out).head() == head
    lab.cli("rejudge", lab.tasks, "--name", "x", status=2)
    assert not (lab.tasks / "events.duckdb").exists()
