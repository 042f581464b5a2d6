import json
from xml.etree import ElementTree

import pymupdf
import pytest

from events.errors import BadInput
from events.log.writer import open_writer
from projections.analysis.report import write_report
from projections.views import VIEWS
from tests.browser import browser, page  # noqa: F401
from tests.simulation import Simulation, tasks

HOSTILE = '_$\\frac{$ <img src=x onerror="alert(1)"> \x1b[2J 日本 {{ 7 * 7 }}'
FIGURES = {
    *(
        "head-to-head",
        "survival",
        "survival-by-dimension",
        "difficulty-by-year",
        "difficulty-by-topic",
        "cutoff",
    ),
    *("credit", "judge-agreement", "judge-noise", "second-opinion"),
}


def noisy(level):
    return lambda draw: level + draw.noise(0.1, level, draw.index) + draw.noise(0.03, draw.index, draw.number)


def plain(folder):
    return Simulation(lambda draw: 0.5, {"one": {"paper": "one"}}, dimensions=False).write(folder)


def test_a_real_run_and_its_second_judge_are_reported_from_the_command_line(lab):
    lab.run("rollouts_per_task=2", "judge.draws=2")
    lab.cli("rejudge", lab.out, "--name", "again")
    assert "0.500" in lab.cli("report", lab.out, "--out", "my report").stdout
    numbers = json.loads((lab.folder / "my report/report.json").read_text())
    agent = numbers["agents"]["agent"]
    assert [agent[key] for key in ("mean", "interval", "unscored", "win_share")] == [0.5, [0, 1], 0, None]
    assert {"kendall_tau", "noise_share"} <= numbers["judges"]["again"].keys()
    assert numbers["credit"]["agent"]["by_type"].keys() == {"run", "no tool call"}


def test_every_figure_shows_offline_and_hostile_text_stays_text(tmp_path, page):  # noqa: F811
    script = b"<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"
    shape = {
        "tasks": tasks(4, topic=HOSTILE),
        "size": 3,
        "draws": 2,
        "weights": (1, 2, 3, 4),
        "said": HOSTILE,
    }
    files = {"plot.png": script, "writeup.md": HOSTILE.encode() + b"\xff"}
    runs = [
        Simulation(noisy(0.7), agent=HOSTILE, judges={"b": noisy(0.6)}, files=files, **shape).write(
            tmp_path / "<b>"
        ),
        Simulation(noisy(0.4), judges={"b": noisy(0.5)}, **shape).write(tmp_path / "plain"),
    ]
    out = tmp_path / "out"
    assert "\x1b" not in write_report(runs, out, cutoff=2001).split("\n\n")[0]
    assert HOSTILE in json.loads((out / "report.json").read_bytes())["agents"]
    assert {file.stem for file in (out / "figures").iterdir()} == FIGURES
    for name in FIGURES:
        ElementTree.parse(out / f"figures/{name}.svg")
        with pymupdf.open(out / f"figures/{name}.pdf") as pdf:
            assert pdf[0].get_drawings()
            assert pdf[0].get_fonts() == []
    assert script not in [file.read_bytes() for file in (out / "plots").iterdir()]

    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto((out / "index.html").as_uri())
    assert all(url.startswith(out.as_uri()) for url in asked)
    assert page.locator(".figure img").count() == len(FIGURES)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert HOSTILE.replace("\x1b", "\\x1b") in page.locator("td b").all_inner_texts()
    assert "no evidence against a paper" in page.inner_text("main")


def test_a_training_run_has_its_curves_and_the_next_report_replaces_only_the_reports_files(tmp_path):
    out, split = (
        tmp_path / "out",
        {"a": {"paper": "a"}, "b": {"paper": "b"}, "c": {"paper": "c", "split": "test"}},
    )
    trained = Simulation(
        noisy(0.5), split, steps=2, evaluate_at=(2,), judges={"b": noisy(0.4)}, dimensions=False
    )
    write_report([trained.write(tmp_path / "trained")], out)
    assert {"training.svg", "drift.pdf"} <= {file.name for file in (out / "figures").iterdir()}
    (out / "figures/mine.svg").write_text("mine")
    write_report([plain(tmp_path / "plain")], out)
    assert {file.name for file in (out / "figures").iterdir()} == {"mine.svg", "survival.svg", "survival.pdf"}


def test_the_same_runs_give_the_same_bytes(tmp_path):
    run = plain(tmp_path / "run")
    for name in "ab":
        write_report([run], tmp_path / name)
    first, second = ({f.name: f.read_bytes() for f in (tmp_path / name).rglob("*.*")} for name in "ab")
    assert first == second


@pytest.mark.parametrize("shape", [{"tasks": {}}, {"draws": 0}, {"pending": list(tasks(2))}])
def test_a_run_that_is_going_and_has_no_score_yet_gets_a_page(tmp_path, shape):
    run = Simulation(lambda draw: 0.5, **shape).write(tmp_path / "run")
    with open_writer(run, VIEWS):
        write_report([run], tmp_path / "out", cutoff=2020)
    assert json.loads((tmp_path / "out/report.json").read_bytes())["files"] == ["index.html"]


def test_bad_input_is_named_and_somebody_elses_page_is_kept(tmp_path):
    run, page_of_theirs = plain(tmp_path / "run"), tmp_path / "index.html"
    page_of_theirs.write_text("mine")
    with open_writer(tmp_path / "no run", VIEWS):
        pass
    for arguments, options, words in (
        (([run], tmp_path), {}, "is no part of a report"),
        (([run], page_of_theirs), {}, "is a file"),
        (([tmp_path], tmp_path / "out"), {}, "is not a run"),
        (([tmp_path / "no run"], tmp_path / "out"), {}, "holds no run"),
        (([run], tmp_path / "out"), {"cutoff": 24}, "Give a year"),
        (([run], tmp_path / "out"), {"seed": -1}, "--seed"),
    ):
        with pytest.raises(BadInput, match=words):
            write_report(*arguments, **options)
    assert page_of_theirs.read_text() == "mine"
    assert not (tmp_path / "out").exists()
