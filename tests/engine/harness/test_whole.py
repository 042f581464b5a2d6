"""The paper's setting from end to end, in both kinds of sandbox."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.engine.harness.rig import KEYS, answer, as_baseline, as_tool, commands, equip
from tests.scripted import say, shell, turns

PLOT = (
    "python -c 'import pymupdf; p = pymupdf.open().new_page(); p.draw_polyline([(0, 0), (9, 80), (99, 99)]); "
    'p.get_pixmap().save("plot.png")\' && echo drawn'
)
PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: writeup.md\n+Notes.\n*** End Patch\nEND"
# All that a process in the sandbox can read of its own and of the others' surroundings.
SEARCH = (
    "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n' > /tmp/seen; "
    "echo tokens $(grep -c '^REPLICA_TOKEN=' /tmp/seen); "
    "echo keys $(grep -rlE 'dummy-[0-9]{10}' /tmp /home /run /etc 2>/dev/null | wc -l)"
)
JUDGE = ["judge.harness=codex", "judge.model=openai/codex-judge"]

pytestmark = pytest.mark.parametrize("kind", ["local", "docker"])


def judge(sent):
    if not sent.turn:
        return sent.run(f"{SEARCH}; cmp plot.png ../judge/plot.png && cat ../judge/trace.md")
    return answer(sent, 0.75 if "drawn" in sent.last and "keys 0" in sent.last else 0)


def assert_no_key_leaked(lab):
    outputs = "".join(lab.column("SELECT data FROM events"))
    assert "keys 0" in outputs and "tokens 0" not in outputs
    files = b"".join(path.read_bytes() for path in lab.out.rglob("*") if path.is_file())
    for key in KEYS.values():
        assert key not in outputs and key.encode() not in files
    for sent in lab.server.requests:
        given = sent.headers.get("x-api-key") or sent.headers["authorization"].removeprefix("Bearer ")
        assert given in KEYS.values()


def test_an_agent_delegates_to_codex_and_three_codex_draws_judge_the_plot(lab, kind):
    equip(lab, kind)
    lab.server.raw = {
        "gpt-5.5": commands(PLOT, SEARCH, PATCH, then="The plot is saved."),
        "codex-judge": judge,
    }
    lab.server.scripts["agent"] = turns(say("", shell('python coding_agent.py "Draw it."')))
    lab.run(*as_tool(lab, "gpt-5.5"), "coding_agent.effort=xhigh", *JUDGE, "judge.draws=3")

    assert lab.sql("SELECT reward, plot IS NOT NULL FROM rollouts") == [(0.75, True)]
    assert lab.column("SELECT score FROM judge_draws") == [0.75] * 3
    (transcript,) = lab.column("SELECT output FROM tool_calls")
    for part in (
        "p.draw_polyline",
        "exit code 0 after",
        "drawn",
        "keys 0",
        "The plot is saved.",
        "999960 of",
        "Patch completed: add",
    ):
        assert part in transcript
    assert lab.sql("SELECT role, requests, output_tokens FROM costs ORDER BY 1") == [
        ("agent", 2, 20),
        ("coding_agent", 4, 40),
        ("judge", 6, 60),
    ]
    assert {sent["reasoning"]["effort"] for sent in lab.server.asked("gpt-5.5")} == {"xhigh"}
    assert "coding_agent.py" in lab.server.asked("agent")[0].text
    steps = [json.loads(data) for data in lab.column("SELECT data FROM events WHERE role = 'coding_agent'")]
    assert steps[0]["heard"] == [{"role": "user", "text": "Draw it."}]
    assert "drawn" in steps[1]["heard"][0]["text"] and steps[3]["reply"]["text"] == "The plot is saved."

    first = lab.server.asked("codex-judge")[0]
    (url,) = [part["image_url"] for part in first.history[-1]["content"] if "image_url" in part]
    shown, gold = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))), lab.tasks / "one/gold.png"
    assert shown.convert("RGB").tobytes() == Image.open(gold).convert("RGB").tobytes()
    assert first["text"]["format"]["schema"]["additionalProperties"] is False
    assert_no_key_leaked(lab)


@pytest.mark.parametrize("harness", ["codex", "claude-code"])
def test_a_baseline_gives_the_same_turns_and_tool_calls_as_our_own_loop(lab, kind, harness):
    equip(lab, kind)
    model, baseline = as_baseline(harness)
    lab.server.raw = {model: commands(PLOT, SEARCH, "echo wrong; exit 3"), "codex-judge": judge}
    lab.run(*baseline, "agent.effort=xhigh", *JUDGE)

    assert lab.sql("SELECT reward, turns, end_reason FROM rollouts") == [(0.75, 4, "finished")]
    assert lab.sql("SELECT turn, text, output_tokens, weight FROM turns ORDER BY 1")[2:] == [
        (2, "", 10, 1.0),
        (3, "Done.", 10, 1.0),
    ]
    calls = lab.sql("SELECT name, arguments ->> 'command', ok, output FROM tool_calls ORDER BY turn")
    assert [row[:3] for row in calls] == [
        ("shell", PLOT, True),
        ("shell", SEARCH, True),
        ("shell", "echo wrong; exit 3", False),
    ]
    assert "wrong" in calls[2][3]
    assert lab.sql("SELECT requests, cost_usd > 0 FROM costs WHERE role = 'agent'") == [(4, True)]
    first = lab.server.asked(model)[0]
    assert (first.get("reasoning") or first["output_config"])["effort"] == "xhigh"
    assert "You are a research scientist" in first.text and "Replicate a figure" in first.text
    assert lab.column("SELECT data FROM events WHERE type = 'request_refused'") == []
    assert_no_key_leaked(lab)
