import json
import os
import shutil
import time
from pathlib import Path

import pymupdf
import pytest

from benchmarks.taskgen_quality import passes, score
from engine.tasks import read_task, read_tasks
from events.errors import BadInput
from events.log.reader import Reader
from events.log.writer import open_writer
from events.task import TaskInfo
from events.taskgen import TaskMade
from projections.audit import audit
from projections.views import VIEWS
from taskgen import pdf
from taskgen.collection import edit_info
from taskgen.examples.__main__ import make_examples
from taskgen.make import make_tasks
from taskgen.pdf import Unusable
from taskgen.worker import Workers
from tests.lab import ROOT, make_task
from tests.taskgen.papers import CAPTION, Paper, scanned


def test_bad_files_are_named_the_rest_go_on_and_a_second_job_only_adds(tmp_path, capsys):
    papers, out = tmp_path / "my papers", tmp_path / "tasks"
    papers.mkdir()
    good = Paper().usual().new_page().usual(seed=1, caption=CAPTION.replace("1", "2")).bytes()
    long = pymupdf.open()
    for _ in range(pdf.MAX_PAGES + 1):
        long.new_page()
    bad = {
        "locked.pdf": (Paper().bytes(encryption=pymupdf.PDF_ENCRYPT_AES_256, user_pw="x"), "encrypted"),
        "cut.pdf": (good[: len(good) // 2], "damaged"),
        "long.pdf": (long.tobytes(), "oversized: 1001 pages, and the limit is 1000"),
        "wide.pdf": (Paper().new_page(width=3501).bytes(), "oversized: page 3 is over 3500 points long"),
        "heavy.pdf": (good, "oversized: 301 MiB, and the limit is 300"),
        "login.pdf": (b"<html>Sign in</html>", "not a PDF"),
        "empty.pdf": (b"", "not a PDF"),
        "scan.pdf": (scanned(good), "a scan with no text; use a vision model"),
        "twin.pdf": (good, "the same file as Größe 1"),
    }
    for name, (data, _) in {**bad, "Gro\u0308ße 1.PDF": (good, ""), ".DS_Store": (b"x", "")}.items():
        (papers / name).write_bytes(data)
    os.truncate(papers / "heavy.pdf", 300 * 2**20 + 1)
    (table := papers / "papers.csv").write_bytes(
        "\ufeffPaper;Year;Topic;Split\r\ngröße 1.pdf;1999;vision;Test\r\n".encode()
    )

    assert make_tasks([papers], out, None, table) == 0
    summary = capsys.readouterr().out
    assert "Skipped 9 files" in summary
    for name, (_, reason) in bad.items():
        assert f"{name}: it is {reason}" in summary
    first, second = read_tasks(out)
    assert (first.id, first.caption, first.info.paper, first.info.figure, first.info.page) == (
        "Größe-1-fig1",
        CAPTION,
        "Größe 1",
        "1",
        2,
    )
    assert {(task.info.year, task.info.topic, task.info.split) for task in (first, second)} == {
        (1999, "vision", "test")
    }
    assert len(pymupdf.open(first.folder / "paper.pdf")[2].get_drawings()) > 20

    (first.folder / "caption.md").write_text("Mine.")
    shutil.rmtree(second.folder)
    (papers / "new.pdf").write_bytes(
        Paper().usual(seed=2).bytes(encryption=pymupdf.PDF_ENCRYPT_AES_256, owner_pw="x")
    )
    assert make_tasks([papers], out, None, table) == 0
    assert [(task.id, task.caption, task.info.split) for task in read_tasks(out)] == [
        (first.id, "Mine.", "test"),
        ("new-fig1", CAPTION, "train"),
    ]
    assert audit(Reader(out)).problems == []
    assert make_tasks([papers / "cut.pdf"], out, None, None) == 1


def test_a_corrected_table_reaches_earlier_tasks_and_undoes_no_edit(tmp_path, capsys):
    paper, table, out = tmp_path / "p.pdf", tmp_path / "papers.csv", tmp_path / "tasks"
    paper.write_bytes(Paper().usual().new_page().usual(seed=1, caption=CAPTION.replace("1", "2")).bytes())

    def made(row):
        table.write_text(f"paper,year,topic,split\n{row}")
        make_tasks([paper], out, None, table)
        return [(task.info.year, task.info.topic, task.info.split) for task in read_tasks(out)]

    assert made("p,,visoin,") == [(2009, "visoin", "train")] * 2
    assert made("p,1999,vision,test") == [(1999, "vision", "test")] * 2
    assert "p-fig2: split is now test, and was train." in capsys.readouterr().out
    assert made("p,,,") == [(1999, "vision", "test")] * 2

    edit_info(out / "p-fig1", {"year": 2001})
    assert made("p,2000,,") == [(2001, "vision", "test"), (2000, "vision", "test")]
    assert "Kept, as you edited task.toml:\n  p-fig1: year is 2001, not 2000." in capsys.readouterr().out

    make_task(out / "written", paper="P", topic="vision", split="test")
    assert made("p,,sight,train") == [
        (2001, "sight", "test"),
        (2000, "sight", "test"),
        (None, "vision", "test"),
    ]
    assert audit(Reader(out)).problems == []


def test_an_interrupted_paper_keeps_its_edited_split_and_gains_no_task_twice(tmp_path):
    paper, table, out = tmp_path / "Re\u0301nyi.pdf", tmp_path / "papers.csv", tmp_path / "tasks"
    paper.write_bytes(Paper().usual().new_page().usual(seed=1, caption=CAPTION.replace("1", "2")).bytes())
    table.write_text("paper,split\nrényi,train", "utf-8")
    # As the first release named it, which kept the accent apart from its letter.
    first = make_task(out / "Re-nyi-fig1", paper=paper.stem, figure="1", split="test")
    with open_writer(out, VIEWS) as log:
        log.append(TaskMade(task_id=first.name, info=TaskInfo(paper=paper.stem, figure="1"), caption=CAPTION))

    make_tasks([paper], out, None, table)
    assert [(task.info.figure, task.info.split) for task in read_tasks(out)] == [("1", "test"), ("2", "test")]
    shutil.rmtree(first)
    make_tasks([paper], out, None, table)
    assert [(task.info.figure, task.info.split) for task in read_tasks(out)] == [("2", "test")]


def test_a_figure_whose_redaction_fails_the_check_makes_no_task(tmp_path, capsys):
    twice = Paper().usual(raster=True).new_page().plot(raster=True)
    (tmp_path / "p.pdf").write_bytes(twice.bytes(garbage=4))
    make_tasks([tmp_path / "p.pdf"], tmp_path / "tasks", None, None)
    assert "p, figure 1 (page 2): its redaction failed the check" in capsys.readouterr().out
    assert not (tmp_path / "tasks/p-fig1").exists()


def test_a_missing_or_empty_source_is_bad_input(tmp_path):
    for source, message in ((tmp_path / "nowhere", "does not exist"), (tmp_path, "no papers")):
        with pytest.raises(BadInput, match=message):
            make_tasks([source], tmp_path / "tasks", None, None)
    assert not (tmp_path / "tasks").exists()


@pytest.mark.anyio
async def test_work_that_hangs_swells_or_crashes_is_stopped_and_the_next_goes_on():
    with pytest.raises(Unusable, match=r"over 0\.2 s"):
        await Workers(seconds=0.2).run(time.sleep, 30)
    workers = Workers(memory=2**26)
    with pytest.raises(Unusable, match="oversized"):
        await workers.run(bytearray, 2**28)
    with pytest.raises(Unusable, match="crashed"):
        await workers.run(os._exit, 1)
    assert await workers.run(len, "abc") == 3


def test_the_quick_starts_tasks_are_what_the_pipeline_makes_of_the_example_papers(tmp_path):
    make_examples(tmp_path)
    shipped = read_tasks(ROOT / "engine/quickstart/tasks")
    assert [task.id for task in read_tasks(tmp_path)] == [task.id for task in shipped]
    for task in shipped:
        made = read_task(tmp_path / task.id)
        assert (made.caption, made.info.title) == (task.caption, task.info.title)
        assert made.info.box == pytest.approx(task.info.box, abs=2)


@pytest.mark.skipif(not os.environ.get("REPLICA_PAPERS"), reason="REPLICA_PAPERS names no labelled papers")
def test_real_papers_give_their_plots_with_whole_captions(tmp_path):
    papers = Path(os.environ["REPLICA_PAPERS"])
    labels = json.loads((papers / "figures.json").read_text("utf-8"))
    make_tasks([papers], tmp_path, None, None)
    tasks = read_tasks(tmp_path)
    found, plots, captions = score(tasks, labels)
    assert found >= 0.97 * sum(figure["kind"] == "plot" for paper in labels.values() for figure in paper)
    assert plots >= 0.97 * len(tasks)
    assert captions >= 0.95 * len(tasks)
    if (checker := papers.parent / "check_redaction.py").exists():
        assert all(
            passes(checker, papers, task) for task in {task.info.paper: task for task in tasks}.values()
        )
