import itertools
import json
import time

import duckdb
import pytest

from tests.lab import make_task
from tests.scripted import Http, call, say, shell, turns, verdict


def test_an_evaluation_gives_exactly_the_rewards_that_its_verdicts_imply(lab):
    qualities = itertools.cycle("123")
    draws = {"1": iter([0.0, 0.25]), "2": iter([0.5, 0.5]), "3": iter([1.0, 0.75])}

    def agent(asked):
        return (
            say("Done.", tokens=30)
            if asked.turn
            else say("", shell(f"echo {next(qualities)} > q"), tokens=10)
        )

    def judge(asked):
        return verdict(next(draws[asked.last.strip()[-1]]), [3, 1]) if asked.turn else say("", shell("cat q"))

    lab.server.scripts |= {"agent": agent, "judge": judge}
    done = lab.run("rollouts_per_task=3", "judge.draws=2")

    rows = lab.sql("SELECT reward, advantage, turns, end_reason FROM rollouts ORDER BY reward")
    assert rows == [
        (0.125, -0.5625, 2, "finished"),
        (0.5, 0.0, 2, "finished"),
        (0.875, 0.5625, 2, "finished"),
    ]
    assert lab.sql("SELECT DISTINCT turn, round(weight, 6) FROM turns ORDER BY 1") == [
        (0, 2.0),
        (1, 0.666667),
    ]
    assert "0.500" in done.stdout
    assert lab.column("SELECT hash FROM events ORDER BY seq DESC LIMIT 1")[0] in done.stdout
    assert {path.name for path in lab.out.iterdir()} == {"events.duckdb", "blobs", ".lock"}


def test_plain_duckdb_finds_every_view_with_its_columns(lab):
    lab.run()
    with duckdb.connect(lab.out / "events.duckdb", read_only=True) as plain:
        for view, columns in {
            "events": "seq, time, type, rollout_id, data, hash",
            "tasks": "task_id, paper, year, topic, split",
            "rollouts": "rollout_id, task_id, agent, step, end_reason, turns, reward, advantage, cost_usd",
            "turns": "rollout_id, turn, text, output_tokens, weight, policy_version",
            "judge_draws": "rollout_id, judge, draw, score, visual_fidelity, scientific_integrity, rationale",
        }.items():
            assert plain.sql(f"SELECT {columns} FROM {view}").fetchall()
        ((name, arguments, output),) = plain.sql("SELECT name, arguments, output FROM tool_calls").fetchall()
    assert (name, output.strip()) == ("shell", "Exit code: 0")
    assert "plot.png" in json.loads(arguments)["command"]


def test_a_finished_run_repeats_no_work_and_widening_extends_it(lab):
    make_task(lab.tasks / "two")
    lab.run("limit=1")
    asked, events = len(lab.server.requests), lab.sql("SELECT count(*) FROM events")
    lab.run("limit=1")
    assert (len(lab.server.requests), lab.sql("SELECT count(*) FROM events")) == (asked, events)

    lab.run("rollouts_per_task=2")
    assert len(lab.server.requests) == 4 * asked
    assert lab.sql("SELECT task_id, count(advantage) FROM rollouts GROUP BY 1 ORDER BY 1") == [
        ("one", 2),
        ("two", 2),
    ]


def test_rollouts_collected_with_no_draws_are_judged_later(lab):
    lab.run("judge.draws=0")
    assert lab.column("SELECT reward FROM rollouts") == [None]
    assert not lab.server.asked("judge")
    lab.run("judge.draws=2")
    assert lab.column("SELECT reward FROM rollouts") == [0.5]
    assert (len(lab.server.asked("agent")), len(lab.server.asked("judge"))) == (2, 2)


@pytest.mark.parametrize(
    ("reply", "change", "reason"),
    [
        (say("", shell("sleep 60")), "agent.time_limit=1s", "time_limit"),
        (say("", shell("true")), "agent.max_turns=2", "turn_limit"),
        (say("", shell("true"), prompt_tokens=5000), "agent.context_tokens=4000", "context_overflow"),
        (Http(400, "This model's maximum context length is 8 tokens"), "seed=0", "context_overflow"),
        (say("and so on", finish="length"), "seed=0", "turn_too_long"),
        (say(None, refusal="No."), "seed=0", "refused"),
        (Http(400, '{"error": {"code": "content_filter"}}'), "seed=0", "refused"),
        (Http(400, "bad request"), "seed=0", "inference_error"),
    ],
)
def test_every_way_that_a_rollout_ends_is_judged(lab, reply, change, reason):
    lab.server.scripts["agent"] = lambda asked: reply
    lab.run(change)
    assert lab.sql("SELECT end_reason, reward FROM rollouts") == [(reason, 0.5)]


def test_calls_run_side_by_side_and_are_answered_in_call_order(lab):
    waits = shell("until [ -e go ]; do sleep 0.05; done; sleep 0.3; echo first", timeout_ms=60_000)
    lab.server.scripts["agent"] = turns(say("", waits, shell("touch go; echo second")))
    lab.run()
    results = [m for m in lab.server.asked("agent")[-1]["messages"] if m["role"] == "tool"]
    assert [(m["tool_call_id"], m["content"].split()[-1]) for m in results] == [
        ("call_0", "first"),
        ("call_1", "second"),
    ]


def test_an_agent_with_a_running_job_is_woken_when_it_ends(lab):
    lab.server.scripts["agent"] = turns(
        say("", shell("sleep 1; echo trained", background=True)), say("Waiting.")
    )
    lab.run()
    assert "trained" in lab.server.asked("agent")[-1].last
    assert lab.sql("SELECT end_reason, turns FROM rollouts") == [("finished", 3)]


def test_a_malformed_call_gets_an_error_and_the_rollout_goes_on(lab):
    bad = [
        call("shell", '{"command": "ls'),
        call("rm_rf"),
        call("view_image", path="x"),
        call("submit_verdict"),
    ]
    lab.server.scripts["agent"] = turns(say("", *bad))
    lab.run()
    assert lab.column("SELECT ok FROM tool_calls") == [False] * 4
    assert lab.sql("SELECT end_reason, turns FROM rollouts") == [("finished", 2)]
    assert lab.column("SELECT arguments FROM tool_calls WHERE position = 0") == ['{"command": "ls']
    sent_back = lab.server.asked("agent")[-1]["messages"][2]["tool_calls"]
    assert [json.loads(one["function"]["arguments"]) for one in sent_back][:2] == [{}, {}]


def test_half_a_surrogate_pair_and_bytes_that_are_no_text_are_logged(lab):
    lab.server.scripts["agent"] = turns(say("cut \ud83d", shell(r"printf '\377\0\376'")))
    lab.run()
    assert lab.column("SELECT text FROM turns ORDER BY turn") == ["cut \ufffd", "Done."]


def test_killing_python_by_name_in_the_sandbox_still_ends_in_one_scored_attempt(lab):
    lab.server.scripts["agent"] = turns(
        say("", shell("pkill -9 python; kill -INT 1")), say("", shell("echo alive"))
    )
    lab.run()
    assert lab.sql("SELECT attempt, reward FROM rollouts") == [(1, 0.5)]
    assert "alive" in lab.server.asked("agent")[-1].last


def test_the_workspace_and_prompts_are_whole_and_hold_no_secret(lab):
    (lab.tasks / "one/caption.md").write_text("Figure 2: {{ loss }} of $x_{i}$ {% raw %}")
    (lab.tasks / "one/rubric.md").write_text("SECRET-RUBRIC")
    lab.env["OPENAI_API_KEY"] = "sk-SECRET-KEY"
    look = f"ls; ./check_time.sh; cat prompt.md; env; ls '{lab.out}' '{lab.tasks}/one' /home/agent/judge"
    lab.server.scripts["agent"] = turns(say("", shell(look)))
    lab.run()
    last = lab.server.asked("agent")[-1]
    assert last.last.split()[3:8] == ["caption.md", "check_time.sh", "logs", "paper.pdf", "prompt.md"]
    assert "59 min" in last.last or "60 min" in last.last
    assert last.text.count("Figure 2: {{ loss }} of $x_{i}$ {% raw %}") == last.text.count("{{") == 2
    assert not any(word in last.last for word in ("SECRET", "gold.png", "events.duckdb"))


def test_the_log_grows_in_proportion_to_the_turns(lab):
    lab.server.scripts["agent"] = lambda asked: say("x" * 500, call("read_file", file_path="prompt.md"))
    sizes = []
    for count in (10, 20, 40):
        lab.run("judge.draws=0", f"agent.max_turns={count}", out=(out := lab.folder / str(count)))
        sizes += lab.column("SELECT sum(length(data)) FROM events", out)
    assert (sizes[2] - sizes[1]) / (sizes[1] - sizes[0]) == pytest.approx(2, rel=0.02)


def test_a_change_that_would_spoil_the_run_is_refused_by_name(lab):
    lab.run()
    for change in ("agent.model=openai/other", "judge.model=openai/other", "agent.time_limit=5m"):
        assert change.partition("=")[0] in lab.run(change, "rollouts_per_task=2", status=2).stderr
    lab.run("concurrency=1", "rollouts_per_task=2")
    logged = lab.column(
        "SELECT data ->> '$.settings.concurrency' FROM events WHERE type = 'run_started' ORDER BY seq"
    )
    assert logged == [None, "1"]


def test_a_reply_that_comes_after_the_time_limit_changes_no_file(lab):
    patch = call("apply_patch", input="*** Begin Patch\n*** Add File: writeup.md\n+late\n*** End Patch")
    lab.server.scripts["agent"] = lambda asked: time.sleep(1.2) or say("", patch)
    lab.run("agent.time_limit=1s")
    assert lab.column("SELECT end_reason FROM rollouts") == ["time_limit"]
    assert lab.column("SELECT data ->> 'writeup' FROM events WHERE type = 'workspace_saved'") == [None]


def test_a_server_with_no_tool_calls_stops_the_run_and_narrowing_then_counts(lab):
    make_task(lab.tasks / "two")
    script = lab.server.scripts["agent"]
    lab.server.scripts["agent"] = lambda asked: Http(400, "auto requires --enable-auto-tool-choice")
    assert "tool calls" in lab.run("concurrency=1", status=1).stderr
    lab.server.scripts["agent"] = script
    assert "1 of 1 planned" in lab.run("limit=1").stdout
    assert lab.sql("SELECT task_id, end_reason FROM rollouts") == [("one", "finished")]


@pytest.mark.parametrize("fault", [Http(400), Http(401)], ids=["failed draws", "a stop in mid-draw"])
def test_a_mended_judge_scores_what_the_broken_one_left(lab, fault):
    lab.server.scripts["judge"] = lambda asked: fault
    lab.run(status=1)
    lab.run("judge.harness=command", "judge.command=echo 0.25")
    assert lab.column("SELECT reward FROM rollouts") == [0.25]
