"""The real Codex CLI with its newer models, which call their tools from JavaScript."""

import json

from events.judging import DIMENSIONS
from tests.engine.harness.rig import equip, items
from tests.scripted import say

MODEL = "gpt-6.2-sol"


def test_a_command_that_a_script_leaves_running_is_waited_for(lab):
    code = 'await tools.exec_command({cmd: "sleep 3; echo late > plot.png", yield_time_ms: 250}); throw 1'
    script = {"type": "custom_tool_call", "call_id": "first", "name": "exec", "input": code}
    equip(lab).server.raw[MODEL] = lambda sent: say("Done.") if sent.turn else items(script)
    lab.run("agent.harness=codex", f"agent.model=openai/{MODEL}", "judge.draws=0")
    assert lab.sql("SELECT end_reason, turns, plot IS NOT NULL FROM rollouts") == [("finished", 3, True)]
    assert lab.sql("SELECT name, ok FROM tool_calls") == [("exec", False)]
    assert lab.server.requests[0].headers["x-openai-internal-codex-responses-lite"] == "true"


def test_the_judge_has_no_subagents_and_may_comment_before_its_verdict(lab):
    def message(phase, score):
        text = json.dumps({"scores": dict.fromkeys(DIMENSIONS, score), "turn_weights": [1, 1]})
        content = [{"type": "output_text", "text": text}]
        return {"type": "message", "role": "assistant", "phase": phase, "content": content}

    equip(lab).server.raw[MODEL] = lambda _: items(message("commentary", 0), message("final_answer", 0.25))
    lab.run("judge.harness=codex", f"judge.model=openai/{MODEL}")
    assert lab.column("SELECT reward FROM rollouts") == [0.25]
    (sent,) = lab.server.asked(MODEL)
    assert "exec_command" in sent.text and "spawn_agent" not in sent.text
