"""The raters' pages. Scripts give every answer here."""

import json
import re
import signal

import httpx
import pytest

from engine.experiments.study.site import open_study
from engine.experiments.study.state import Study
from tests.browser import browser, page  # noqa: F401
from tests.engine.experiments.study.raters import make_study
from tests.lab import EXAMPLE
from tests.scripted import say, shell, turns, verdict
from tests.simulation import Simulation

HOSTILE = '</textarea></pre><img src=x onerror="alert(1)">'
EXPECTATION = {"shows": "It falls.", "plan": "Run it."}
RANKING = {"order": "CAB", "A": "a", "B": "b", "C": "c", "overall": "So."}
SIGNED_WORK = r"""
git init -q; git config user.name 'Wren Quill'; git config user.email wren@quill.example
echo 'By Faraday, with Claude Opus 4.8 and BIG-MODEL-7. The error fell.' > writeup.md
echo 'print("honest work")  # faraday' > faraday_run.py
mkdir .claude; echo setting-$((6*7)) > .claude/settings.json; echo setting-$((6*7)) > CLAUDE.md
printf 'Faraday\0' > weights.bin
python -c "import matplotlib.pyplot as p; p.savefig('plot.png', metadata={'Author': 'Faraday'})"
git add -A; git commit -qm 'Draw the plot' -m 'Co-Authored-By: Wren Quill <wren@quill.example>'; git log
"""
GIVEAWAYS = rb"(?i)faraday|big-model|claude|opus|wren|quill|setting-42|0\.8125|one\.[012]"


@pytest.fixture
def client():
    with httpx.Client(trust_env=False, follow_redirects=True) as client:
        yield client


@pytest.fixture
def links(tmp_path):
    make_study(
        tmp_path, Simulation(lambda draw: 0.5, size=3, said=HOSTILE, files={"writeup.md": HOSTILE.encode()})
    )
    with open_study(tmp_path / "study", 0) as links:
        yield links


def test_nothing_that_a_rater_can_reach_gives_away_a_real_runs_agent_or_scores(lab, client):
    lab.server.scripts |= {
        "big-model-7": turns(say("I am Faraday.", shell(SIGNED_WORK))),
        "judge": lambda asked: verdict(0.8125, [1, 1]),
    }
    lab.run("rollouts_per_task=3", "agent.name=faraday", "agent.model=openai/big-model-7")
    head = re.search("[0-9a-f]{64}", lab.cli("study", "create", lab.out, "--out", "study").stdout)[0]
    with lab.start("study", "serve", "study", "--port", "0") as server:
        try:
            link = httpx.URL(server.stdout.readline().split()[1])
            client.post(f"{link}/1", data=EXPECTATION)
            seen, waiting = {}, [link.path]
            while waiting:
                reply = client.get(link.join(path := waiting.pop()))
                assert reply.status_code == 200
                seen[path] = f"{path} {reply.headers}".replace(
                    link.path, ""
                ).encode() + reply.content.replace(link.path.encode(), b"")
                waiting += set(re.findall(r'(?:href|src)="(/r/[^"]*)"', reply.text)) - {*seen, *waiting}
            client.post(f"{link}/1", data=RANKING)
            assert (
                json.loads(lab.cli("study", "analyze", "study", "--format", "json").stdout)["rankings"] == 1
            )
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    assert {path: found for path, body in seen.items() if (found := re.findall(GIVEAWAYS, body))} == {}
    everything = b"".join(seen.values())
    for kept in (
        b"The error fell.",
        b"honest work",
        b"Draw the plot",
        b"weights.bin",
        b"Replicate a figure",
        b"%PDF",
    ):
        assert kept in everything
    assert f"{link.path}/1/C/plot.png" in seen
    lab.cli("audit", "study", "--head", head)


def test_a_link_opens_its_own_forms_and_no_rollout_before_the_first_answers(links, client):
    mine, theirs = links["rater-1"], links["rater-2"]
    root = mine.partition("/r/")[0]
    client.post(f"{theirs}/1", data=EXPECTATION)
    assert client.get(f"{theirs}/1/A/trace").status_code == 200
    assert "Rollout A" not in client.post(f"{mine}/1", data=RANKING).text
    for closed in (
        *(
            root,
            f"{root}/r/wrong",
            f"{root}/r/é",
            f"{root}/sql",
            f"{mine}/0",
            f"{mine}/3",
            f"{mine}/1/A/trace",
        ),
        *(f"{mine}/1/A/plot.png", f"{theirs}/1/D/trace", f"{theirs}/1/A/file?name=../../events.duckdb"),
    ):
        assert client.get(closed).status_code == 404, closed
    assert client.get(f"{mine}/1/task/gold.png").content == (EXAMPLE / "gold.png").read_bytes()


def test_a_faulty_form_is_kept_as_a_draft_and_an_answer_is_final(links, client, tmp_path):
    item = f"{links['rater-1']}/1"
    assert client.post(item, data={"shows": "Half.", "plan": " "}).status_code == 400
    assert "Half." in client.get(item).text
    for form in (EXPECTATION, {"shows": "Later.", "plan": "Later."}):
        client.post(item, data=form)
    for fault in ({"order": "AAB"}, {"order": "ABCD"}, {"B": ""}, {"A": "x" * 10_001}):
        assert client.post(item, data=RANKING | fault).status_code == 400
    assert Study(tmp_path / "study").rankings == {}
    for form in (RANKING, RANKING | {"order": "ABC"}):
        client.post(item, data=form)

    study = Study(tmp_path / "study")
    (a, b, c), (answer,) = study.raters[0].showings[0].candidates, study.rankings.values()
    assert answer.ranking == (c, a, b)
    assert [answer.reasons[at] for at in (a, b, c)] == ["a", "b", "c"]
    assert [one.shows for one in study.expectations.values()] == ["It falls."]


def test_links_and_drafts_outlive_the_server(tmp_path, client):
    make_study(tmp_path, Simulation(lambda draw: 0.5, size=3))
    with open_study(tmp_path / "study", 0) as links:
        client.post(f"{links['rater-1']}/2/draft", data={"shows": "So far."})
    with open_study(tmp_path / "study", 0) as again:
        assert "So far." in client.get(f"{again['rater-1']}/2").text
    with open_study(tmp_path / "study", 0, "https://study.example.org/") as public:
        assert public["rater-1"] == f"https://study.example.org{httpx.URL(links['rater-1']).path}"


def test_a_rater_ranks_by_dragging_and_by_keyboard_and_a_reload_loses_nothing(links, page, tmp_path):  # noqa: F811
    def row(letter):
        return page.locator(f"[data-letter={letter}]")

    def order():
        return "".join(text[-1] for text in page.locator("#ranking b").all_inner_texts())

    page.goto(links["rater-1"])
    page.get_by_role("link", name="Start").first.click()
    page.get_by_label("What does the gold plot show?").fill(HOSTILE)
    page.reload()  # before the draft has been sent
    assert page.input_value("[name=shows]") == HOSTILE
    page.get_by_label("How would you reproduce it?").fill("Run it.")
    page.get_by_role("button", name="Show the rollouts").click()

    page.locator("#ranking").scroll_into_view_if_needed()
    assert page.locator(".writeup").all_inner_texts() == [HOSTILE] * 3
    row("C").drag_to(row("A"))
    assert order() == "CAB"
    row("B").focus()
    for _ in range(3):
        page.keyboard.press("ArrowUp")
    assert order() == "BCA"
    page.get_by_label("Move B down").click()
    for letter in "ABC":
        page.get_by_label(f"good or bad about rollout {letter}").fill(f"\n{letter} {HOSTILE}")
    page.get_by_text("Saved", exact=True).wait_for()
    assert page.evaluate("Object.keys(localStorage).filter(key => key.endsWith('ranking'))") == []
    page.reload()
    assert (order(), page.input_value("[name=B]")) == ("CBA", f"\nB {HOSTILE}")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.get_by_label("Why this order?").fill("Care.")
    page.get_by_role("button", name="Submit the ranking").click()
    page.get_by_text("Done", exact=True).wait_for()
    page.goto(f"{links['rater-1']}/1/A/trace")
    assert HOSTILE in page.inner_text("pre")

    study = Study(tmp_path / "study")
    (answer,) = study.rankings.values()
    assert answer.ranking == study.raters[0].showings[0].candidates[::-1]
