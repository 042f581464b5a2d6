"""Measures `tasks make`, with no model, against labelled papers.

    python benchmarks/taskgen_quality.py PAPERS [--checker CHECK_REDACTION.py] [--sheet SHEET.png]

PAPERS holds the PDFs and `figures.json`, which lists for each file's name its figures:
{"label", "page", "box", "caption", "kind": "plot" or "other", "box_by", "kind_by"}.
The checker is a script that takes ORIGINAL REDACTED PAGE X0 Y0 X1 Y1, and exits with 0 for a right redaction.
"""

import argparse
import contextlib
import difflib
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw

sys.path.insert(0, str(Path(__file__).parents[1]))

from engine.tasks import read_tasks
from taskgen.box import Box
from taskgen.make import make_tasks
from taskgen.rewrite import plain
from taskgen.worker import cores


def score(tasks, labels):
    """How many plots were found, how many tasks are plots, and how many captions match."""
    found, plots, captions = set(), 0, 0
    for task in tasks:
        figures = [
            each for each in labels.get(f"{task.info.paper}.pdf", []) if each["page"] == task.info.page
        ]
        overlap = {Box(*each["box"]).iou(Box(*task.info.box)): each for each in figures}
        if not overlap or not max(overlap):
            continue
        label = overlap[max(overlap)]
        plots += label["kind"] == "plot"
        if label["kind"] == "plot" and max(overlap) >= 0.8:
            found.add((task.info.paper, label["label"]))
        captions += (
            difflib.SequenceMatcher(
                None, plain(label["caption"]), plain(task.caption), autojunk=False
            ).ratio()
            >= 0.95
        )
    return len(found), plots, captions


def passes(checker, papers, task):
    place = map(str, (task.info.page, *task.info.box))
    command = [sys.executable, checker, papers / f"{task.info.paper}.pdf", task.folder / "paper.pdf", *place]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        print(f"{task.id}: {result.stdout}{result.stderr}", file=sys.stderr)
    return result.returncode == 0


def contact_sheet(tasks, path, columns=7, side=280):
    sheet = Image.new("RGB", (columns * side, math.ceil(len(tasks) / columns) * side), "lightgrey")
    for index, task in enumerate(tasks):
        x, y = index % columns * side, index // columns * side
        with Image.open(task.folder / "gold.png") as gold:
            gold.thumbnail((side - 10, side - 20))
            sheet.paste(gold, (x + 5, y + 15))
        ImageDraw.Draw(sheet).text((x + 5, y + 2), task.id, fill="black")
    sheet.save(path)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("papers", type=Path)
    parser.add_argument("--checker", type=Path)
    parser.add_argument("--sheet", type=Path, help="save a contact sheet of the gold plots")
    arguments = parser.parse_args()
    labels = json.loads((arguments.papers / "figures.json").read_text("utf-8"))
    figures = [figure for paper in labels.values() for figure in paper]
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        with contextlib.redirect_stdout(sys.stderr):
            make_tasks([arguments.papers / name for name in labels], Path(out), None, None)
        seconds = (time.monotonic() - started) / len(labels)
        tasks = read_tasks(Path(out))
        found, plots, captions = score(tasks, labels)
        by = sorted({figure[key] for figure in figures for key in ("box_by", "kind_by")})
        print(f"{len(labels)} papers. The labels are {' and '.join(by)}-labelled.")
        print(f"plots found at IoU >= 0.8   {found} of {sum(figure['kind'] == 'plot' for figure in figures)}")
        print(f"tasks that are plots        {plots} of {len(tasks)} ({plots / len(tasks):.0%})")
        print(f"captions that match         {captions} of {len(tasks)} ({captions / len(tasks):.0%})")
        print(f"seconds a paper             {seconds:.1f} on {cores()} cores", flush=True)
        if arguments.sheet:
            contact_sheet(tasks, arguments.sheet)
        if arguments.checker:
            clean = sum(passes(arguments.checker, arguments.papers, task) for task in tasks)
            print(f"pass the checker            {clean} of {len(tasks)}")


if __name__ == "__main__":
    main()
