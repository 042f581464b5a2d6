import contextlib
import csv
import html
import io
import itertools
import re
import signal

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.synthetic_run import Shape, Story, write_run
from events.judging import GroupScored
from events.log.reader import Reader
from events.log.writer import open_writer
from events.run import RunStopped
from events.training import StepSkipped, StepTaken
from projections.views import VIEWS
from projections.web import watched
from projections.web.routes import url
from projections.web.server import listening
from projections.web.viewer import viewer, watch
from tests.browser import browser, page  # noqa: F401
from tests.projections.story import MARKUP, story

# ruff: noqa: F811
expect.set_options(timeout=60_000)


@contextlib.contextmanager
def viewing(*folders):
    with (
        listening(viewer(watch(folders))) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    training = write_run(tmp_path_factory.mktemp("runs") / "a train", rollouts=120, steps=5)
    with viewing(story(tmp_path_factory), training) as client:
        yield client


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    return (
        Reader(story(tmp_path_factory))
        .query("SELECT rollout_id FROM rollouts WHERE reward = 0.75")
        .rows[0][0]
    )


def visit(page, client, path):
    page.goto(str(client.base_url.join(path)))


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def crawl(client, start, each=3):
    """Follows a few links of every kind, and gives the pages' texts."""
    waiting, seen, kinds, texts = [start], {start}, [], []
    while waiting:
        answer = client.get(path := waiting.pop())
        assert answer.status_code == 200, path
        if "html" in answer.headers["Content-Type"]:
            texts.append(answer.text)
            for target in map(html.unescape, re.findall(r'(?:href|src)="(/runs/[^"#]*)', answer.text)):
                parts = httpx.URL(target).path.split("/")[3:]
                kind = (parts[:1], len(parts), parts[2:3], sorted(httpx.URL(target).params)[:1])
                if target not in seen and kinds.count(kind) < each:
                    seen.add(target), kinds.append(kind), waiting.append(target)
    return texts


def test_from_the_list_of_runs_to_a_rollouts_every_part(page, client, best):
    visit(page, client, "/")
    link(page, "run").click()
    expect(page.locator(".tiles")).to_contain_text("Mean reward0.500")
    expect(page.locator("#failures")).to_contain_text("no valid answer")
    link(page, "Rollouts").click()
    link(page, "Reward").click()
    expect(page.locator("#rollouts td:nth-child(4)")).to_have_text(["0.750", "0.500", "0.250", "–"])
    link(page, "group").click()
    expect(page.locator(".member h3").first).to_have_text(f"{best}0.750 +0.375")
    link(page, best).click()

    page.wait_for_load_state()
    assert (
        page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)")
        == [True] * 2
    )
    expect(page.locator("#writeup")).to_contain_text(MARKUP)
    expect(page.locator(".judged")).to_contain_text(f"Be strict. {MARKUP}")
    expect(page.locator(".turn header span:first-of-type")).to_have_text(
        ["weight 0.429", "weight 2.571", "weight 0.000"]
    )
    shades = page.locator(".turn").evaluate_all(
        "turns => turns.map(t => getComputedStyle(t).backgroundColor)"
    )
    reds = [float(re.search(r"[\d.]+", shade)[0]) for shade in shades]
    assert reds[1] < reds[0] < reds[2]
    expect(page.locator("#turn-0 .reasoning")).to_have_text(f"Hm. {MARKUP}")
    expect(page.locator("#turn-1")).to_contain_text(r"\x1b[31m")
    page.get_by_text("The coding agent").click()
    expect(page.locator("#turn-1 .inner pre")).to_have_text(["ls -inner", MARKUP])

    link(page, "The judge's transcript").click()
    expect(page.locator("#turn-0")).to_contain_text("cat quality")
    link(page, "Files").click()
    link(page, "<b>x.svg").click()
    expect(page.locator("#file pre")).to_have_text(MARKUP)
    with page.expect_download() as download:
        link(page, "Download").click()
    assert download.value.path().read_text() == f"{MARKUP}\n"
    link(page, "out").click()
    expect(page.locator("#file")).to_contain_text("A link to /etc/passwd, which is not followed.")
    link(page, "Commits").click()
    expect(page.locator("#commit .removed")).to_contain_text("navy")
    expect(page.locator("#commit img")).to_have_count(2)
    link(page, "First plot").click()
    expect(page.locator("#commit h3")).to_have_text("First plot")


def test_a_point_on_a_curve_leads_back_to_a_draws_event(page, client):
    visit(page, client, "/runs/a train")
    page.locator(".curve svg").first.click()
    expect(page.locator("h1")).to_have_text("Step 3")
    page.wait_for_load_state()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("Step 4")
    rewards = list(map(float, page.locator(".chip b").all_inner_texts()))
    assert len(rewards) == 24
    assert float(page.locator(".tiles b").first.inner_text()) == pytest.approx(sum(rewards) / 24, abs=1e-3)
    page.locator(".chip").first.click()
    page.wait_for_url("**/rollouts/*")
    scores = page.locator(".judged tr:last-child a")
    shown = list(map(float, scores.all_inner_texts()))
    assert sum(shown) / 3 == pytest.approx(rewards[0], abs=1e-3)
    scores.first.click()
    assert float(re.search(r'"score": ([\d.]+)', page.locator("#data").inner_text())[1]) == pytest.approx(
        shown[0]
    )


def test_the_sql_box_runs_examples_and_shows_errors(page, client):
    visit(page, client, "/runs/run/sql")
    link(page, "The hardest tasks").click()
    expect(page.locator("#result td")).to_have_text(["two", "3", "0.5", "0.75"])
    page.get_by_label("Query").fill(f"SELECT nothing -- {MARKUP}")
    page.get_by_label("Query").press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    expect(page.get_by_label("Query")).to_have_value(f"SELECT nothing -- {MARKUP}")


def test_a_long_search_fills_in_and_its_link_can_be_shared(page, client, monkeypatch):
    monkeypatch.setattr(watched, "SEARCH_EVENTS", 400)
    monkeypatch.setattr(watched, "_SEARCH_SECONDS", 0)
    assert "Still searching" in client.get("/runs/a train/rollouts?in=transcripts&q=plot.py").text
    visit(page, client, "/runs/a train/rollouts?in=transcripts")
    page.keyboard.press("/")
    page.keyboard.type("PYTHON plot\n")
    expect(page).to_have_url(re.compile("q=PYTHON"))
    expect(page.locator("#searching")).to_have_count(0)
    expect(page.locator("#count")).to_have_text("1–100 of 120 rollouts")
    link(page, "Next →").click()
    expect(page.locator("#rollouts tbody tr")).to_have_count(20)
    assert "101–120 of 120" in client.get(page.url).text


def test_an_open_page_follows_a_run_and_lets_it_resume(page, tmp_path):
    with contextlib.ExitStack() as stack:
        with open_writer(tmp_path / "live", VIEWS) as writer:
            events = Story(Shape(rollouts=8), writer.blobs).events()
            writer.append(*itertools.islice(events, 20))
            visit(page, stack.enter_context(viewing(tmp_path / "live")), "/")
            expect(page.locator("#state")).to_have_text("running")
            expect(page.locator(".tiles")).to_contain_text("Going8")
            page.get_by_text("Settings").click()
            writer.append(*itertools.takewhile(lambda event: not isinstance(event, GroupScored), events))
            expect(page.locator(".tiles")).to_contain_text("8 await a score")
            expect(page.locator("#settings pre")).to_be_visible()
        expect(page.locator("#state")).to_have_text("unfinished")
        with open_writer(tmp_path / "live", VIEWS) as writer:
            writer.append(RunStopped(reason="The disk is full."))
        expect(page.locator("main")).to_contain_text("Stopped: The disk is full.")


def test_every_kind_of_link_answers_and_no_markup_gets_through(client):
    texts = crawl(client, "/runs/run", each=2)
    assert len(texts) > 25 and sum("&lt;script&gt;alert" in text for text in texts) > 5
    assert not [text for text in texts if re.search("<img src=x|<script>|<b>x|\x1b", text)]


def test_every_page_answers_at_each_stage_of_a_run(tmp_path):
    with open_writer(tmp_path / "run", VIEWS) as writer, viewing(tmp_path / "run") as client:
        events = Story(Shape(rollouts=2, group=1, turns=2, draws=1, steps=2), writer.blobs).events()
        name = "none.0"
        for event in itertools.islice(events, 17):
            if isinstance(event, StepTaken):
                event = StepSkipped(step=1, batch_digest="", mean_reward=None, reason="nothing to learn")
            writer.append(event)
            name = getattr(event, "rollout_id", name)
            pages = ["", "/rollouts", "/tasks", "/steps", "/events", "/steps/1", f"/groups/{name[:-2]}"]
            pages += [f"/rollouts/{name}{part}" for part in ("", "/files", "/commits")]
            statuses = {client.get(f"/runs/run{path}").status_code for path in pages}
            assert statuses <= {200, 404}
        assert statuses == {200}
        assert "Skipped: nothing to learn" in client.get("/runs/run/steps/1").text


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ({"state": "unscored"}, 1),
        ({"min": 0.5}, 2),
        ({"max": 0.3, "task": "two", "end": "finished"}, 1),
        ({"q": "FIGURE 2"}, 4),
        ({"q": 'NEEDLE-2 "É"', "in": "transcripts"}, 1),
        ({"q": "sed -i", "in": "transcripts"}, 4),
        ({"q": "ls -inner", "in": "transcripts"}, 1),
        ({"q": "Hm. <img", "in": "transcripts"}, 4),
        ({"q": "prompt_digest", "in": "transcripts"}, 0),
        ({"q": "need.e'%", "in": "transcripts"}, 0),
        ({"q": "because", "in": "verdicts"}, 3),
    ],
)
def test_filters_and_searches_find_exactly_their_rollouts(client, query, count):
    assert f'id="count">{count} rollout' in client.get(url("runs", "run", "rollouts", **query)).text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((path, 400) for path in ("rollouts?sort=__class__", "rollouts?min=x", "blobs/..%2Fevents.duckdb")),
        *((path, 404) for path in ("rollouts/x", "groups/x", "steps/9", "events/99999", f"blobs/{'0' * 64}")),
        *((path, 404) for path in ("events/-1", "rollouts/two.0?attempt=7", "rollouts/two.0/objects/zz")),
        *(
            (f"sql?q={sql}", 400)
            for sql in ("DROP VIEW rollouts", "SELECT 1; SELECT 2", "FROM read_text('x')")
        ),
    ],
)
def test_a_wrong_address_gets_a_sentence(client, path, status):
    answer = client.get(f"/runs/run/{path}")
    assert (answer.status_code, 'role="alert"' in answer.text) == (status, True)


def test_queries_are_capped_and_may_end_as_people_end_them(client):
    def count(sql):
        return re.search('id="count">(.*?)<', client.get(url("runs", "run", "sql", q=sql)).text)[1]

    assert count("FROM range(10_000_000_000)") == "The first 500 rows"
    assert count("SELECT 'éé;' AS a; -- done; really") == count("-- why\nSELECT 1 -- because") == "1 row"
    assert count("DESCRIBE skipped_steps") == "4 rows"


def test_a_formula_in_a_csv_stays_text(client):
    answer = client.get(
        url("runs", "run", "csv", q="SELECT DISTINCT text, -1 AS n FROM turns WHERE turn = 1")
    )
    assert list(csv.reader(io.StringIO(answer.content.decode("utf-8-sig")))) == [
        ["text", "n"],
        ["'=SUM(1)", "-1"],
    ]


def test_the_command_serves_runs_of_one_name_until_it_is_interrupted(lab):
    assert "is not a run" in lab.cli("view", lab.tasks, status=2).stderr
    folders = [write_run(lab.folder / agent / "run", rollouts=8, agent=agent) for agent in ("ada", "bo")]
    with lab.start("view", *folders, "--port", "0") as process:
        try:
            address = process.stdout.readline().strip()
            assert "<b>bo</b>" in httpx.get(f"{address}runs/run-2", trust_env=False, timeout=60).text
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
