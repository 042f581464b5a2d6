import io

import pymupdf
from PIL import Image

from events.task import TaskInfo
from taskgen.check import check_tasks
from taskgen.collection import write_task
from taskgen.redact import take_figure
from tests.lab import ROOT
from tests.taskgen.papers import CAPTION, PLOT, Paper


def test_the_example_tasks_pass():
    assert check_tasks(ROOT / "engine/quickstart/tasks") == 0


def test_each_fault_of_a_hand_written_task_is_named(tmp_path, capsys):
    box, original = PLOT.grown(1), Paper().usual().bytes()
    redacted, gold = take_figure(original, 2, box, 0)
    covered, labelled, attached = (pymupdf.open(stream=data) for data in (original, redacted, redacted))
    covered[1].draw_rect(box, color=None, fill=(1, 1, 1))
    labelled[1].insert_text((250, 350), "Figure 1 was removed")
    attached.embfile_add("data.csv", b"1,2")
    Image.new("RGB", (99, 99), "white").save(blank := io.BytesIO(), "PNG")
    placed = {"page": 2, "box": box}
    cases = {
        "bare": (redacted, gold, {}, None),
        "labelled": (labelled.tobytes(), gold, placed, None),
        "rejected": (original, gold, {"rejected": True}, None),
        "untouched": (original, gold, {}, "page 2 still has the gold plot"),
        "covered": (covered.tobytes(), gold, placed, "points of paths remain"),
        "attached": (attached.tobytes(), gold, placed, "attachments"),
        "far": (redacted, gold, placed | {"page": 9}, "`page` is 9"),
        "off": (redacted, gold, placed | {"box": (0, 0, 900, 50)}, "off its page"),
        "blank": (redacted, blank.getvalue(), placed, "gold.png is blank"),
        "torn": (redacted, gold[:500], placed, "gold.png cannot be read"),
        "cut": (redacted[:900], gold, placed, "damaged"),
        "html": (b"<html>", gold, placed, "not a PDF"),
        "train": (redacted, gold, placed | {"paper": "one"}, "test, of the same paper, has test"),
        "test": (
            redacted,
            gold,
            placed | {"paper": "one", "split": "test"},
            "train, of the same paper, has train",
        ),
    }
    for name, (paper, plot, info, _) in cases.items():
        write_task(tmp_path / name, TaskInfo(**{"paper": name} | info), CAPTION, paper, plot)
    assert check_tasks(tmp_path) == 1
    said = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    for name, (*_, fault) in cases.items():
        assert fault in said[name] if fault else name not in said
