"""Whole runs on hosted models: their bills, the cost cap, and faults of the setup."""

import pytest

from tests.engine.models import test_hosted as apis
from tests.engine.models.test_hosted import KEY, VARIABLES
from tests.providers import Providers
from tests.scripted import call, say, shell, turns, verdict

MODELS = {
    "openai/gpt-5.5": apis.TestResponses.faults,
    "anthropic/claude-opus-4-7": apis.TestAnthropic.faults,
    "google/gemini-2.5-pro": apis.TestGemini.faults,
}


@pytest.fixture
def server():
    with Providers() as scripted:
        yield scripted


def researcher(asked):
    """The agent, the rubric writer and the judge."""
    if "tools" not in asked:
        return say("A rubric.")
    if not asked.weights_wanted:
        return turns(say("", shell("echo plot > plot.png"), reasoning_content="Hm."))(asked)
    look = say("", call("view_image", path="/home/agent/judge/gold.png"))
    return turns(look, verdict(0.75 if "data:image/png" in asked.text else 0, [1, 1]))(asked)


@pytest.mark.parametrize("model", MODELS)
def test_a_wrong_key_and_no_credit_stop_the_run_blame_no_rollout_and_are_resumed(lab, model):
    provider, name = model.split("/")
    lab.env[VARIABLES[provider]] = KEY
    (lab.tasks / "one/rubric.md").unlink()
    changes = [
        f"{role}.{change}" for role in ("agent", "judge") for change in (f"model={model}", "api=responses")
    ]
    for fault, strikes in (("key", lambda asked: asked.turn), ("credit", lambda asked: asked.weights_wanted)):
        answer = MODELS[model][fault]
        lab.server.scripts[name] = lambda asked, a=answer, s=strikes: a if s(asked) else researcher(asked)
        done = lab.run(*changes, status=1)
        assert VARIABLES[provider] in done.stderr and KEY not in done.stderr
        assert lab.sql("SELECT count(*) FROM judge_draws") == [(0,)]
    lab.server.scripts[name] = researcher
    lab.run(*changes)
    assert lab.sql("SELECT attempt, end_reason, turns, reward FROM rollouts") == [(1, "finished", 2, 0.75)]
    bills = lab.sql("SELECT role, requests, input_tokens, cost_usd > 0 FROM costs ORDER BY role")
    assert bills == [("agent", 2, 200, True), ("judge", 2, 200, True), ("rubric", 1, 100, True)]
    assert lab.sql(f"SELECT count(*) FROM events WHERE contains(data, '{KEY}')") == [(0,)]


@pytest.mark.parametrize("role", ["agent", "judge"])
def test_a_wrong_model_name_stops_the_run_and_the_right_one_resumes_it(lab, role):
    assert "`model`" in lab.run(f"{role}.model=openai/typo", status=1).stderr
    lab.run()
    assert lab.sql("SELECT agent, end_reason, reward FROM rollouts") == [("agent", "finished", 0.5)]


def test_at_the_cap_the_run_stops_with_every_answer_logged_and_a_higher_cap_resumes_it(lab):
    # 10,000 tokens of output at $30 a million, and 100 of input at $5.
    step, price = say("", shell("sleep 0.$((RANDOM % 9))"), tokens=10_000), 0.3005
    lab.server.scripts["gpt-5.5"] = turns(*[step] * 4, say("Done.", tokens=10_000))
    changes = ("agent.model=openai/gpt-5.5", "judge.draws=0", "rollouts_per_task=3")
    for _ in range(2):  # the second start is at the cap already, and asks nothing
        assert "max_cost_usd" in lab.run(*changes, "max_cost_usd=1", status=1).stderr
        (spent,) = lab.column("SELECT sum(cost_usd) FROM costs")
        assert 1 <= spent < 1 + 3 * price and spent == pytest.approx(len(lab.server.requests) * price)
        assert lab.column("SELECT end_reason FROM rollouts") == [None] * 3
    lab.run(*changes, "max_cost_usd=10")
    assert len(lab.server.requests) == 15
    assert (
        lab.sql("SELECT attempt, end_reason, round(cost_usd, 4) FROM rollouts")
        == [(1, "finished", 1.5025)] * 3
    )
    assert lab.sql("SELECT count(*) FROM tool_calls WHERE NOT ok") == [(0,)]


def test_replies_that_are_paid_for_and_not_used_are_on_the_bill(lab):
    replies = [*[say("I will", finish="abort")] * 5, say("OK."), say("", tokens=0), say("Done.")]
    lab.server.scripts["gpt-5.5"] = lambda asked: replies.pop(0)
    lab.run("agent.model=openai/gpt-5.5", "agent.patience=20s", "judge.draws=0")
    assert lab.server.requests[5].last == "Say OK."
    bills = lab.sql("SELECT role, requests, output_tokens, round(cost_usd, 4) FROM costs ORDER BY role")
    assert bills == [("agent", 1, 10, 0.0008), ("discarded", 7, 60, 0.0053)]
    assert lab.column("SELECT text FROM turns") == ["Done."]
    lab.cli("audit", lab.out)


def test_an_unknown_price_shows_as_unknown_and_cannot_be_capped(lab):
    assert "openai/agent is unknown" in lab.run("max_cost_usd=5", status=2).stderr
    assert "cost      unknown" in lab.run().stdout
    assert lab.column("SELECT cost_usd FROM rollouts") == [None]
