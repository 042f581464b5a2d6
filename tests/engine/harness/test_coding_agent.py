"""`coding_agent.py`, on the real Codex CLI."""

import time

from tests.engine.harness.rig import Signal, ample, as_tool, equip
from tests.scripted import Http, say, shell, turns


def delegate(lab, script, *lines, changes=(), status=0):
    """The output of each of these commands of the agent's, one a turn."""
    equip(lab).server.raw["coder"] = script
    lab.server.scripts["agent"] = turns(
        *(say("", shell(line)) if isinstance(line, str) else line for line in lines)
    )
    done = lab.run(*as_tool(lab), "judge.draws=0", *changes, status=status)
    return done.stderr if status else lab.column("SELECT output FROM tool_calls ORDER BY turn, position")


def recall(sent):
    return say(f"I know: {'+'.join(sent.prompts)}.")


def test_a_call_resumes_unless_fresh_and_the_budget_holds_whatever_the_agent_edits(lab):
    outputs = delegate(
        lab,
        recall,
        "python coding_agent.py A",
        "printf -- '--B \\303\\251' | python coding_agent.py -",
        "python coding_agent.py --fresh C",
        "python coding_agent.py --budget; python coding_agent.py ''",
        "python coding_agent.py --resume 1 D",
        "rm -r /tmp/.coding-agent; python coding_agent.py E",
        changes=["coding_agent.budget_tokens=50"],
    )
    assert "I know: A+--B é." in outputs[1] and "I know: C." in outputs[2]
    assert "20 of 50 output tokens left" in outputs[3] and "the prompt is empty" in outputs[3]
    assert "I know: A+--B é+D." in outputs[4]
    assert outputs[5].startswith("Exit code: 1") and "is used up" in outputs[5]
    assert [sent["max_output_tokens"] for sent in lab.server.asked("coder")] == [50, 40, 30, 20]


def test_calls_side_by_side_never_mix_their_conversations(lab):
    arrived = {"B": Signal(), "C": Signal()}

    def script(sent):
        if mine := arrived.get(sent.prompts[-1]):
            mine.set()
            for signal in arrived.values():
                signal.awaited()
        return recall(sent)

    both = say("", *(shell(f"python coding_agent.py {name}") for name in arrived))
    _, *outputs = delegate(lab, script, "python coding_agent.py A", both)
    known = [output.partition("I know: ")[2].partition(".")[0] for output in outputs]
    assert known in (["A+B", "C"], ["B", "A+C"])


def test_a_deadline_returns_the_partial_transcript_and_ends_the_commands(lab):
    def script(sent):
        if len(sent.prompts) > 1:
            return recall(sent)
        return sent.run("sleep 987") if sent.turn else sent.run("echo first step")

    first, second = delegate(
        lab,
        script,
        f"python coding_agent.py --timeout {ample()} A",
        "echo left $(cat /proc/[0-9]*/cmdline | grep -ac 'sleep.98[7]'); python coding_agent.py B",
    )
    assert first.startswith("Exit code: 124")
    assert "\nfirst step" in first and "sleep 987" in first and "Stopped at the deadline" in first
    assert "left 0" in second and "I know: A+B." in second


def test_an_outage_longer_than_every_deadline_costs_the_agent_nothing(lab):
    limit = ample()
    failures = [Http(200, 'data: {"type": "response.cre'), Http(429, headers={"Retry-After": limit + 1})]
    began = time.monotonic()
    (output,) = delegate(
        lab,
        lambda sent: failures.pop() if failures else recall(sent),
        say("", shell(f"python coding_agent.py --timeout {limit} A", timeout_ms=1000 * limit)),
        changes=[f"agent.time_limit={limit}s"],
    )
    assert output.startswith("Exit code: 0") and "I know: A." in output
    assert lab.column("SELECT end_reason FROM rollouts") == ["finished"]
    assert time.monotonic() - began > limit


def test_a_wrong_key_stops_the_run_and_blames_no_rollout(lab):
    error = delegate(lab, lambda _: Http(401), "python coding_agent.py A", status=1)
    assert "OPENAI_API_KEY" in error
    assert lab.sql("SELECT end_reason, reward FROM rollouts") == [(None, None)]


def test_the_call_its_token_and_its_budget_survive_a_crash_of_the_engine(lab):
    reached, crashed = Signal(), Signal()

    def script(sent):
        if not sent.turn:
            return sent.run("echo once >> count")
        reached.set()
        crashed.awaited()
        return say("Finished.")

    equip(lab).server.raw["coder"] = script
    lab.server.scripts["agent"] = turns(say("", shell("python coding_agent.py A; cat count")))
    changes = [*as_tool(lab), "judge.draws=0", "coding_agent.budget_tokens=100"]
    with lab.start(*lab.run_args(*changes)) as engine:
        reached.awaited()
        engine.kill()
    crashed.set()
    lab.run(*changes)
    (output,) = lab.column("SELECT output FROM tool_calls")
    assert "Finished." in output and output.endswith("80 of 100 output tokens left.\nonce\n")
