import json

import pytest

from engine import prompts
from engine.experiments.optimize_writer import Rewrite
from events.log.reader import Reader
from projections.audit import audit
from tests.lab import make_task
from tests.scripted import Http, say, verdict


@pytest.fixture
def search(lab):
    """An agent that does as well as its prompt is careful, and a writer that makes it more so."""
    make_task(lab.tasks / "two [b]")
    make_task(lab.tasks / "held", caption="Figure 9: HELD-OUT.", split="test")

    def rewrite(asked):
        careful = "CAREFUL " * asked.text.count("<generation ")
        return say(json.dumps({"reason": "More care.", "prompt": careful + "{{ caption }}"}))

    lab.server.scripts |= {
        "agent": lambda asked: say("CARED " * asked.text.count("CAREFUL")),
        "judge": lambda asked: verdict(0.25 + asked.text.count("CARED") / 4, None),
        "writer": rewrite,
    }

    def go(*more, status=0):
        writer = ("--model=openai/writer", f"--base-url={lab.server.url}", "--set=judge.harness=single")
        sizes = ("--generations=3", "--tasks-per-generation=1")
        return lab.cli("optimize-prompt", lab.config, "--out", lab.out, *writer, *sizes, *more, status=status)

    return go


def test_it_resumes_logs_every_prompt_and_compares_the_first_and_last_on_held_out_tasks(lab, search):
    rewrite = lab.server.scripts["writer"]
    lab.server.scripts["writer"] = lambda asked: Http(402) if "CAREFUL" in asked.text else rewrite(asked)
    search(status=1)
    lab.server.scripts["writer"] = rewrite
    assert "+0.500" in search().stdout

    result = json.loads((lab.out / "result.json").read_text())
    assert (result["generations"], result["first"]["mean"], result["last"]["mean"]) == (
        [0.25, 0.5, 0.75],
        0.25,
        0.75,
    )
    assert lab.column("SELECT prompt FROM generations ORDER BY generation") == [
        prompts.texts()["task.md"],
        "CAREFUL {{ caption }}",
        "CAREFUL CAREFUL {{ caption }}",
    ]
    assert sorted(lab.column("SELECT tasks[1] FROM generations WHERE generation < 3")) == ["one", "two [b]"]
    question = lab.server.asked("writer")[-1].text
    assert question.count("Because.") == 2 and "CARED" in question and "held" not in question
    assert ["HELD-OUT" in asked.text for asked in lab.server.asked("agent")] == [False] * 3 + [True] * 2
    logs = list(lab.out.rglob("events.duckdb"))
    assert len(logs) == 6 and all(audit(Reader(log.parent)).problems == [] for log in logs)

    asked = len(lab.server.requests)
    search()
    assert len(lab.server.requests) == asked


def test_one_cost_cap_spans_all_the_generations(lab, search):
    scripts = lab.server.scripts
    scripts |= {"gpt-5.5": lambda asked: say("Done.", tokens=10_000), "gpt-5.4-mini": scripts["judge"]}
    scripts["gpt-5.4"] = scripts["writer"]
    priced = (
        "--model=openai/gpt-5.4",
        "--set=agent.model=openai/gpt-5.5",
        "--set=judge.model=openai/gpt-5.4-mini",
    )
    assert "`max_cost_usd` of 0.5" in search(*priced, "--set=max_cost_usd=0.5", status=1).stderr
    assert len(lab.server.asked("gpt-5.5")) == 2  # at $0.30 each


def test_it_needs_held_out_tasks_and_never_searches_on_them(lab, search):
    assert "`split`" in search("--set=split=test", status=2).stderr
    (lab.tasks / "held/task.toml").write_text('paper = "held"')
    assert "test split" in search(status=2).stderr
    assert not lab.server.requests and not lab.out.exists()


@pytest.mark.parametrize(
    "prompt",
    [
        "No caption.",
        "{% if network %}{{ caption }}{% endif %}",
        "{{ caption }} {{ deadline }}",
        "{{ caption }} {{ 1 / 0 }}",
        "{{ caption }} {% include 'rubric.md' %}",
        "{{ caption }} {% if",
    ],
)
def test_a_prompt_that_could_not_be_filled_in_safely_is_sent_back(prompt):
    Rewrite("The built-in prompt passes.", prompts.texts()["task.md"])
    with pytest.raises(ValueError):
        Rewrite("", prompt)
