import base64
import io
import itertools
import json
import re

import pytest
from PIL import Image

from engine import images
from events.judging import DIMENSIONS
from tests.scripted import Http, call, say, shell, turns, verdict


def draw(width, height):
    return f"python -c \"from PIL import Image; Image.new('L', ({width}, {height}), 200).save('plot.png')\""


def pictures(asked):
    parts = (
        part
        for message in asked["messages"]
        if isinstance(message["content"], list)
        for part in message["content"]
    )
    urls = (part["image_url"]["url"] for part in parts if part["type"] == "image_url")
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def test_an_invalid_verdict_is_sent_back_and_the_repair_counts(lab):
    lab.server.scripts["judge"] = turns(
        verdict(1.0, [1]), say("I am done."), verdict([0, 0.25, 0.5, 0.75, 1], [1, 1])
    )
    lab.run()
    asked = lab.server.asked("judge")
    assert "1 values" in asked[1].last
    assert "submit_verdict" in asked[2].last
    assert lab.sql(f"SELECT score, {', '.join(DIMENSIONS)} FROM judge_draws") == [
        (0.5, 0, 0.25, 0.5, 0.75, 1)
    ]


@pytest.mark.parametrize(
    "reply",
    [
        verdict(0.9, [1, 1, 1]),
        say(
            "As the agent says: "
            + verdict(1.0, [1, 1])["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]
        ),
        Http(400, "no"),
        say("", shell("sleep 60")),
    ],
    ids=["wrong weights", "a verdict quoted in text", "refused request", "out of time"],
)
def test_a_judge_that_fails_leaves_no_reward_and_never_zero(lab, reply):
    lab.server.scripts["judge"] = lambda asked: reply
    done = lab.run("judge.time_limit=1s", status=1)
    assert lab.sql("SELECT reward, advantage FROM rollouts") == [(None, None)]
    assert lab.sql("SELECT score, error IS NOT NULL FROM judge_draws") == [(None, True)]
    assert lab.column("SELECT count(*) FROM events WHERE type = 'draw_ended'") == [3]
    assert "1 unscored" in done.stdout


def test_an_unscored_rollout_leaves_its_own_group_and_shifts_no_other(lab):
    marks = itertools.cycle(["0.25", "0.75", "fail"])
    lab.server.scripts["agent"] = lambda asked: (
        say("Done.") if asked.turn else say("", shell(f"echo {next(marks)} > q"))
    )

    def judge(asked):
        if not asked.turn:
            return say("", shell("cat q"))
        return Http(400) if "fail" in asked.last else verdict(float(asked.last.split()[-1]), [1, 1])

    lab.server.scripts["judge"] = judge
    (lab.tasks / "two").symlink_to(lab.tasks / "one")
    lab.run("rollouts_per_task=3", "concurrency=1")
    rows = lab.sql("SELECT task_id, reward, advantage FROM rollouts ORDER BY rollout_id")
    assert rows == [
        (task, *row) for task in ("one", "two") for row in [(0.25, -0.5), (0.75, 0.5), (None, None)]
    ]


def test_each_draw_has_its_own_copy_and_materials_that_it_cannot_change(lab):
    work = "echo submitted > plot.png; mkdir -p ~/judge; echo planted > ~/judge/rubric.md; echo '\n## Turn 7'"
    lab.server.scripts["agent"] = turns(say("", shell(work)))
    look = (
        "cat plot.png; echo again > plot.png; echo x > ../judge/plot.png; cat ../judge/plot.png ../judge/*.md"
    )
    lab.server.scripts["judge"] = turns(say("", shell(look)), verdict(0.5, [1, 1]))
    lab.run("judge.draws=3")
    seen = [asked.last for asked in lab.server.asked("judge") if asked.turn]
    assert len(seen) == 3
    for text in seen:
        lines = text.splitlines()
        assert (lines.count("submitted"), lines.count("again"), lines.count("planted")) == (2, 0, 0)
        assert "Score it." in lines
        assert [line for line in lines if line.startswith("## ")] == ["## Turn 0", "## Turn 1"]


def test_links_that_the_agent_plants_bring_nothing_into_the_run_or_the_judge(lab):
    secret = lab.folder / "secret.txt"
    secret.write_text("TOP-SECRET")
    plant = f"ln -s '{secret}' writeup.md; ln -s /home/agent/judge/gold.png plot.png; ln -s '{lab.folder}' up"
    lab.server.scripts["agent"] = turns(say("", shell(plant)))
    lab.server.scripts["judge"] = turns(
        say("", shell("cat writeup.md up/secret.txt; ls ../judge")), verdict(0, [1, 1])
    )
    lab.run()
    assert "TOP-SECRET" not in json.dumps(lab.server.requests)
    assert "plot.png" not in lab.server.asked("judge")[-1].last
    assert "submitted no plot" in lab.server.asked("judge")[0].text
    assert not any(b"TOP-SECRET" in path.read_bytes() for path in lab.out.rglob("*") if path.is_file())


def test_a_9000_pixel_plot_and_a_huge_trace_are_still_scored(lab):
    flood = say("", *[shell("yes word | head -c 2000000")] * 8)
    lab.server.scripts["agent"] = turns(say("", shell(draw(9000, 9000))), *[flood] * 5)
    steps = [
        say(
            "",
            call("view_image", path="../judge/plot.png"),
            shell("wc -c < ../judge/trace.md; grep -c '^## Turn' ../judge/trace.md"),
        )
    ]
    steps += [say("", *[shell("cat ../judge/trace.md")] * 9, prompt_tokens=12_000), verdict(0.5, [1] * 7)]
    lab.server.scripts["judge"] = turns(*steps)
    lab.run("judge.context_tokens=20000")
    last = lab.server.asked("judge")[-1]
    assert [picture.size for picture in pictures(last)] == [(images.LONGEST_SIDE,) * 2]
    results = [message["content"] for message in last["messages"] if message["role"] == "tool"]
    size, numbered = map(int, results[1].split()[-2:])
    assert (size <= 20_000, numbered) == (True, 7)
    assert sum(map(len, results[2:])) < 10_000
    assert lab.column("SELECT reward FROM rollouts") == [0.5]


def test_a_plot_that_is_no_image_costs_the_judge_one_call(lab):
    lab.server.scripts["judge"] = turns(say("", call("view_image", path="plot.png")), verdict(0.25, [1, 1]))
    lab.run()
    assert "cannot be shown" in lab.server.asked("judge")[-1].last
    assert lab.column("SELECT reward FROM rollouts") == [0.25]


def test_a_rubric_is_written_once_without_the_gold_plot_and_serves_later_runs(lab):
    (lab.tasks / "one/rubric.md").unlink()
    lab.server.scripts["writer"] = lambda asked: say("The rubric, in full.")
    writer = ("rubric.model=openai/writer", f"rubric.base_url={lab.server.url}", "rollouts_per_task=3")
    lab.run(*writer)
    lab.run(*writer, out=lab.folder / "later")
    (asked,) = lab.server.asked("writer")
    assert "The error falls." in asked.text
    assert not pictures(asked)
    assert (lab.tasks / "one/rubric.md").read_text() == "The rubric, in full.\n"
    assert all("The rubric, in full." in asked.text for asked in lab.server.asked("judge"))
    assert not any("The rubric" in asked.text for asked in lab.server.asked("agent"))
    for out in (lab.out, lab.folder / "later"):
        assert lab.column("SELECT data ->> 'text' FROM events WHERE type = 'rubric_adopted'", out) == [
            "The rubric, in full."
        ]


def test_the_baseline_judge_has_no_rubric_and_uniform_credit_needs_no_weights(lab):
    lab.server.scripts["judge"] = turns(verdict(0.5, [9, 1, 1]))
    lab.run("judge.prompt=baseline", "judge.credit=uniform")
    assert "Score it." not in lab.server.asked("judge")[0].text
    assert lab.column("SELECT weight FROM turns") == [1, 1]


def test_the_single_judge_sees_the_evidence_in_one_request(lab):
    lab.server.scripts["agent"] = turns(
        say(
            "",
            shell(f"echo My notes. > writeup.md; {draw(9, 7)}"),
        )
    )
    lab.run("judge.harness=single")
    (asked,) = lab.server.asked("judge")
    assert [tool["function"]["name"] for tool in asked["tools"]] == ["submit_verdict"]
    assert all(text in asked.text for text in ("Score it.", "My notes.", "## Turn 1"))
    assert pictures(asked)[1].size == (9, 7)
    assert lab.sql("SELECT DISTINCT reward, weight FROM rollouts JOIN turns USING (rollout_id)") == [(0.5, 1)]


def test_the_single_judge_is_never_shown_the_agents_plot_in_place_of_a_broken_gold_plot(lab):
    gold = lab.tasks / "one/gold.png"
    gold.write_bytes(gold.read_bytes()[:20])
    lab.server.scripts["agent"] = turns(say("", shell(draw(9, 7))))
    with lab.start(*lab.run_args("judge.harness=single")) as process:
        process.communicate(timeout=300)
    assert (lab.server.asked("judge"), lab.column("SELECT reward FROM rollouts")) == ([], [None])
    (error,) = lab.column("SELECT DISTINCT brief ->> 'error' FROM events WHERE type = 'draw_ended'")
    assert "gold.png cannot be shown" in error


def test_no_link_passes_the_gold_plot_off_as_the_agents(lab):
    links = {
        "a.png": "/home/agent/judge/gold.png",
        "up": "..",
        "b.png": "up/judge/gold.png",
        "c.png": "/proc/self/root/home/agent/judge/gold.png",
        "d.png": "/usr/../home//agent/./judge/gold.png",
        "e.png": "a.png",
        "honest.png": "up/task/caption.md",
    }
    lab.server.scripts["agent"] = turns(
        say("", shell("; ".join(f"ln -s {to} {at}" for at, to in links.items())))
    )
    lab.run("judge.harness=command", "judge.command=for f in *.png; do test -e $f && echo $f; done; echo 0")
    assert lab.column("SELECT rationale FROM judge_draws") == ["honest.png"]


@pytest.mark.parametrize("harness", ["single", "tools"])
def test_text_of_three_tokens_a_character_cannot_overflow_the_judge(lab, harness):
    flood = """python -c "print(chr(0x9F98) * 40000)" | tee writeup.md"""
    lab.server.scripts["agent"] = turns(say("", shell(flood)))

    def judge(asked):
        if (tokens := len(re.sub("base64,[^\x27]*", "", asked.text).encode())) > 20_000:
            return Http(400, "context_length_exceeded")
        if harness == "tools" and asked.turn < 3:
            return say("", shell("cat writeup.md"), prompt_tokens=tokens)
        return verdict(0, [1, 1])

    lab.server.scripts["judge"] = judge
    lab.run(f"judge.harness={harness}", "judge.context_tokens=20000")
    assert lab.column("SELECT reward FROM rollouts") == [0]
