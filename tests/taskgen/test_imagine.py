import json
import re

import pymupdf

from engine.tasks import read_tasks
from events.log.reader import Reader
from events.settings import ModelSettings
from events.task import TaskInfo
from projections.audit import audit
from taskgen.check import check_tasks
from taskgen.collection import write_task
from taskgen.imagine import imagine_tasks
from taskgen.redact import take_figure
from tests.scripted import say
from tests.taskgen.papers import CAPTION, PLOT, Paper
from tests.taskgen.test_redact import everything

RESULT = "On the digits, accuracy peaks at 97.3 percent after forty epochs, as Figure 1 shows."
NEW_RESULT = "On the <b>letters</b>, accuracy rises & then stalls."
NEW_CAPTION = "Figure 1: Test accuracy on letters."
CODE = "import matplotlib.pyplot as plt\nplt.plot([1, 3, 4])\nplt.savefig('plot.png')"


def source(tmp_path):
    paper = Paper().usual().new_page().text((70, 70, 400, 110), RESULT).prose((70, 100, 525, 300))
    paper.document.set_metadata({"subject": RESULT})
    info = TaskInfo(paper="p", figure="1", page=2, box=PLOT.grown(1), split="test")
    (tmp_path / "tasks").mkdir()
    write_task(tmp_path / "tasks/p-fig1", info, CAPTION, *take_figure(paper.bytes(), 2, PLOT.grown(1), 0))
    return tmp_path / "tasks"


def variant(asked, code=CODE, text=NEW_RESULT):
    number = int(re.search(r"\[(\d+)\] On the digits", asked.text)[1])
    return say(
        json.dumps({"code": code, "caption": NEW_CAPTION, "edits": [{"passage": number, "text": text}]})
    )


def test_plot_caption_and_text_are_rewritten_together_and_the_code_sees_no_task(tmp_path, server):
    tasks, out = source(tmp_path), tmp_path / "imagined"

    def script(asked):
        if "<variant_caption>" in asked.text:
            return say(json.dumps({"right": "97.3" not in asked.text}))
        copy = f"import shutil; shutil.copy({str(tasks / 'p-fig1/gold.png')!r}, 'plot.png')"
        return variant(asked, CODE if "FileNotFoundError" in asked.text else copy)

    server.scripts["author"] = script
    model = ModelSettings(model="openai/author", base_url=server.url)
    assert imagine_tasks(tasks, out, model, [], ["data", "claim"]) == 0
    made = read_tasks(out)
    assert [(task.id, task.info.imagined) for task in made] == [
        ("p-fig1-claim", "claim"),
        ("p-fig1-data", "data"),
    ]
    for task in made:
        assert (task.caption, task.info.source, task.info.split) == (NEW_CAPTION, "p-fig1", "test")
        assert (task.folder / "gold.png").read_bytes() != (tasks / "p-fig1/gold.png").read_bytes()
        text = " ".join(" ".join(page.get_text() for page in pymupdf.open(task.folder / "paper.pdf")).split())
        assert NEW_RESULT in text and NEW_CAPTION in text and "We trained each model" in text
        assert "97.3" not in text and "two learning rates" not in text
        assert b"97.3 percent" not in everything((task.folder / "paper.pdf").read_bytes())
    assert check_tasks(out) == 0
    assert audit(Reader(out)).problems == []


def test_a_variant_that_never_comes_right_is_left_out_and_not_paid_for_twice(tmp_path, server, capsys):
    tasks, out = source(tmp_path), tmp_path / "imagined"

    def script(asked):
        if "<variant_caption>" in asked.text:
            return say(json.dumps({"right": False, "problem": "The abstract still gives the result."}))
        return variant(asked, text=NEW_RESULT if "earlier attempt" in asked.text else NEW_RESULT * 30)

    server.scripts["author"] = script
    model = ModelSettings(model="openai/author", base_url=server.url)
    assert imagine_tasks(tasks, out, model, ["p-*"], ["claim"]) == 1
    assert "The abstract still gives the result" in capsys.readouterr().out
    assert "too long for its place" in server.requests[1].text
    paid = len(server.requests)
    assert imagine_tasks(tasks, out, model, [], ["claim"]) == 1
    assert len(server.requests) == paid
    assert not (out / "p-fig1-claim").exists()
