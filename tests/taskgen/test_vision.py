"""The model path, through Google's own SDK to a scripted server."""

import base64
import io
import json
import re

import pytest
from PIL import Image

from engine.tasks import read_tasks
from events.errors import Stopped
from events.log.reader import Reader
from events.settings import ModelSettings
from events.taskgen import BoxJudged
from projections.audit import audit
from taskgen.box import Box
from taskgen.check import check_tasks
from taskgen.make import make_tasks
from tests.providers import Providers
from tests.scripted import Http, say
from tests.taskgen.papers import CAPTION, PLOT, Paper, scanned

ROUGH = [302, 245, 517, 760]  # the plot, a little too small and too far left
WITH_PROSE = [150, 100, 520, 900]
CAPTION_BOX = [530, 210, 545, 800]


def seen(label, box, kind="plot", **more):
    return {"label": label, "box_2d": box, "kind": kind, **more}


def gemini(pages, repairs):
    """Its verifier passes a box whose picture has the shape of the plot."""

    def script(asked):
        text, *images = asked["messages"][-1]["content"]
        if page := re.match(r"The image is page (\d+)", text["text"]):
            return say(json.dumps(pages.get(int(page[1]), {"figures": []})))
        if label := re.match(r"Draw a better box round figure (\d)", text["text"]):
            return say(json.dumps({"box_2d": repairs[label[1]]}))
        crop = Image.open(io.BytesIO(base64.b64decode(images[1]["image_url"]["url"].partition(",")[2])))
        right = crop.width / crop.height == pytest.approx(PLOT.width / PLOT.height, rel=0.03)
        return say(json.dumps({"right": right, "problem": "" if right else "It holds body text."}))

    return script


@pytest.fixture
def google():
    with Providers() as server:
        yield server, ModelSettings(model="google/gemini-2.5-pro", base_url=server.url)


def test_a_scan_gets_a_wrong_box_repaired_loses_one_that_never_is_and_resumes_unpaid(
    tmp_path, google, capsys
):
    (server, model), paper, out = google, tmp_path / "scan.pdf", tmp_path / "tasks"
    paper.write_bytes(scanned(Paper().usual().new_page().usual(seed=1).new_page().new_page().bytes()))
    pages = {
        1: {"figures": [], "title": "Larger models", "year": 1997},
        2: {
            "figures": [
                seen("Figure 1", WITH_PROSE, caption="Figure 1: Accuracy", caption_box_2d=CAPTION_BOX)
            ]
        },
        3: {"figures": [seen("2", WITH_PROSE, caption="Figure 2: Loss.")], "carried_over": "by epoch."},
        4: {"figures": [seen("3", ROUGH, appendix=True)], "main_text_over": True},
    }
    script = gemini(pages, {"1": ROUGH, "2": WITH_PROSE})
    assert make_tasks([paper], out, None, None) == 1

    server.scripts["gemini-2.5-pro"] = lambda asked: (
        Http(401) if "Draw a better" in asked.text else script(asked)
    )
    with pytest.raises(Stopped):
        make_tasks([paper], out, model, None)
    answered = {asked.text for asked in server.requests if "Draw a better" not in asked.text}
    assert len(answered) == 5
    server.requests.clear()
    server.scripts["gemini-2.5-pro"] = script
    assert make_tasks([paper], out, model, None) == 0
    assert not answered & {asked.text for asked in server.requests}

    (task,) = read_tasks(out)
    assert (task.caption, task.info.title, task.info.year) == (
        "Figure 1: Accuracy by epoch.",
        "Larger models",
        1997,
    )
    assert Box(*task.info.box).iou(PLOT) > 0.97
    summary = capsys.readouterr().out
    assert "figure 2 (page 3): none of 3 boxes was right (the last: It holds body text)" in summary
    assert "figure 3 (page 4): it is in the appendix" in summary
    judged = [(event.figure, event.problem is None) for event in Reader(out).events(BoxJudged)]
    assert judged[-5:] == [("1", False), ("1", True), *[("2", False)] * 3]
    assert audit(Reader(out)).problems == []
    assert check_tasks(out) == 0


def test_the_model_starts_from_the_layouts_candidates_and_overrules_it(tmp_path, google, capsys):
    (server, model), paper, out = google, tmp_path / "p.pdf", tmp_path / "tasks"
    second = CAPTION.replace("1", "2")
    paper.write_bytes(
        Paper().usual().new_page().prose((70, 70, 525, 700)).new_page().usual(seed=1, caption=second).bytes()
    )
    pages = {2: {"figures": [seen("1", ROUGH)]}, 4: {"figures": [seen("2", ROUGH, "other")]}}
    server.scripts["gemini-2.5-pro"] = gemini(pages, {})
    assert make_tasks([paper], out, model, None) == 0
    assert re.search(
        rf'<figure label="1" box_2d="\[29\d, 25\d, 52\d, 75\d\]">{CAPTION}', server.requests[1].text
    )
    assert not any("page 3 of" in asked.text for asked in server.requests)
    assert [(task.id, task.caption) for task in read_tasks(out)] == [("p-fig1", CAPTION)]
    assert "figure 2 (page 4): the model says that it is no results plot" in capsys.readouterr().out
