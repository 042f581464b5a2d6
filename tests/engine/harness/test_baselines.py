"""The real Codex CLI and Claude Code as the agent."""

import json
import signal

import pytest

from tests.engine.harness.rig import Signal, ample, as_baseline, commands, equip
from tests.scripted import Http, call, say, shell, verdict

pytestmark = pytest.mark.parametrize("harness", ["codex", "claude-code"])


def prepare(lab, harness, script):
    model, changes = as_baseline(harness)
    equip(lab).server.raw[model] = script
    return changes


def test_background_work_is_waited_for_and_the_trace_names_no_model_or_harness(lab, harness):
    background = {"yield_time_ms": 250} if harness == "codex" else {"run_in_background": True}

    def script(sent):
        if not sent.turn:
            return sent.run("sleep 7; echo late > plot.png", **background)
        return say(f"I, {sent['model']}, will wait." if sent.turn == 1 else "It has ended.")

    lab.server.scripts["judge"] = lambda asked: (
        verdict(0.5, [1] * asked.weights_wanted)
        if asked.turn
        else say("", shell("cat ../judge/trace.md; ls -A ~ ."))
    )
    lab.run(*prepare(lab, harness, script))
    assert lab.sql("SELECT end_reason, turns, plot IS NOT NULL FROM rollouts") == [("finished", 3, True)]
    trace = lab.server.asked("judge")[-1].last
    assert "Background work:" in trace and "It has ended." in trace
    for name in ("codex", "claude", "gpt-5", "opus", "exec_command", "bash", "chunk id"):
        assert name not in trace.lower()


def test_a_refusal_is_an_ending_that_is_judged(lab, harness):
    lab.run(*prepare(lab, harness, lambda sent: say(None, refusal="I will not.")))
    assert lab.sql("SELECT end_reason, turns, reward FROM rollouts") == [("refused", 1, 0.5)]


def test_the_time_limit_ends_it_and_an_outage_does_not_count(lab, harness):
    limit = ample()
    failures = [Http(529, headers={"Retry-After": limit})]
    work = commands("echo started", *["tail -f /dev/null"] * 9)
    changes = prepare(lab, harness, lambda sent: failures.pop() if failures else work(sent))
    lab.run(*changes, f"agent.time_limit={limit}s", "judge.draws=0")
    assert lab.column("SELECT end_reason FROM rollouts") == ["time_limit"]
    assert "started" in lab.column("SELECT output FROM tool_calls ORDER BY turn")[0]


def test_it_goes_on_after_killing_itself_up_to_the_turn_limit(lab, harness):
    lines = iter(["echo remember me", "sleep 2; kill -9 -1", "echo on", "echo never"])
    changes = prepare(lab, harness, lambda sent: sent.run(next(lines)))
    lab.run(*changes, "agent.max_turns=3", "judge.draws=0")
    assert lab.sql("SELECT end_reason, turns, attempt FROM rollouts") == [("turn_limit", 3, 1)]
    last = lab.server.requests[-1].text
    assert "remember me" in last and "You were interrupted" in last


def test_a_rejected_request_is_an_inference_error(lab, harness):
    error = Http(400, json.dumps({"error": {"type": "invalid_request_error", "message": "No."}}))
    lab.run(*prepare(lab, harness, lambda sent: error), "judge.draws=0")
    assert lab.column("SELECT end_reason FROM rollouts") == ["inference_error"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_it_resumes_after_the_engine_has_gone_and_repeats_no_command(lab, harness, how):
    reached, gone = Signal(), Signal()

    def script(sent):
        if "echo once" not in sent.text:
            return sent.run("echo once >> count")
        reached.set()
        gone.awaited()
        return say("Done.") if "wc -l <count" in sent.text else sent.run("echo lines $(wc -l <count)")

    changes = [*prepare(lab, harness, script), "judge.draws=0"]
    with lab.start(*lab.run_args(*changes)) as engine:
        reached.awaited()
        engine.send_signal(how)
    gone.set()
    lab.run(*changes)
    assert lab.sql("SELECT end_reason, turns, attempt FROM rollouts") == [("finished", 3, 1)]
    assert "lines 1" in lab.column("SELECT output FROM tool_calls WHERE turn = 1")[0]
    assert ("You were interrupted" in lab.server.requests[-1].text) == (how == signal.SIGINT)


def test_a_subagents_steps_are_billed_and_are_no_turns(lab, harness):
    helped = Signal()

    def script(sent):
        if "x-claude-code-agent-id" in sent.headers or sent.prompts[-1:] == ["Help."]:
            helped.set()
            return say("Helped.")
        if sent.turn:
            helped.awaited()
            return say("Done.")
        if harness == "codex":
            return say("", call("multi_agent_v1.spawn_agent", message="Help."))
        return say("", call("Agent", description="Help", prompt="Help.", subagent_type="general-purpose"))

    lab.run(*prepare(lab, harness, script), "judge.draws=0")
    assert "Helped." not in lab.column("SELECT text FROM turns")
    assert "Helped." in lab.column("SELECT data ->> '$.reply.text' FROM events WHERE role = 'agent'")


def test_it_compacts_by_its_own_window_and_the_summary_is_no_turn(lab, harness):
    def script(sent):
        if "summary" in sent.last and "<summary>Summed up." not in sent.text:
            return say("<summary>Summed up.</summary>")
        if "Summed up." in sent.text or sent.turn > 3:
            return say("Done.")
        used = {"prompt_tokens": 990_000 if sent.turn == 2 else 125_000, "completion_tokens": 10}
        return sent.run(f"echo step {sent.turn}") | {"usage": used}

    lab.run(*prepare(lab, harness, script), "judge.draws=0")
    assert lab.column("SELECT text FROM turns ORDER BY turn") == ["", "", "", "Done."]
    assert "step 2" in lab.column("SELECT output FROM tool_calls WHERE turn = 2")[0]
    assert lab.sql("SELECT requests FROM costs WHERE role = 'agent'") == [(5,)]


def test_a_program_that_gives_up_on_cut_replies_is_not_started_again(lab, harness):
    changes = prepare(lab, harness, lambda sent: say("And so on", finish="length"))
    lab.run(*changes, "agent.turn_tokens=5000", "agent.max_turns=9", "judge.draws=0")
    assert lab.column("SELECT end_reason FROM rollouts") == ["turn_too_long"]
    assert len(lab.server.requests) == (1 if harness == "codex" else 4)
    assert 5000 not in lab.server.requests[0].values()  # the program keeps its own limit
