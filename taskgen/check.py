"""`tasks check`: is each task whole, and is its plot gone from its paper?"""

import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pymupdf
from numpy.typing import NDArray
from PIL import Image

from engine.images import NotAnImage, fit
from engine.launch import launch
from engine.tasks import Task, read_task, split_clashes, task_folders
from events.errors import BadInput
from projections.terminal import printable
from taskgen.box import Box
from taskgen.layout import survey
from taskgen.leaks import leaks, stowaways
from taskgen.pdf import Unusable, open_pdf, picture
from taskgen.progress import count, for_each
from taskgen.worker import Workers

_LABEL = 100  # letters of a note such as "Figure removed"


def check_tasks(folder: Path) -> int:
    folders = task_folders(folder)
    problems: dict[str, list[str]] = defaultdict(list)
    tasks = []
    for path in folders:
        try:
            tasks.append(read_task(path))
        except BadInput as problem:
            problems[path.name].append(str(problem).removesuffix("."))
    live = [task for task in tasks if not task.info.rejected]
    for task, clash in split_clashes(live):
        problems[task.id].append(clash)

    async def check_all() -> None:
        async def check(task: Task) -> None:
            try:
                problems[task.id] += await workers.run(faults, task)
            except Unusable as problem:
                problems[task.id].append(f"paper.pdf cannot be used: {problem}")

        workers = Workers()
        await for_each(live, check, workers.count, "task")

    launch(check_all)
    failed = sorted(name for name, found in problems.items() if found)
    for name in failed:
        print(printable(f"{name}: {'; '.join(problems[name])}."))
    rejected = len(tasks) - len(live)
    aside = f" Rejected, and so not checked: {rejected}." if rejected else ""
    print(f"Checked {count(len(folders) - rejected, 'task')}: {len(failed)} failed." + aside)
    if unboxed := [task.id for task in live if not (task.info.page and task.info.box)]:
        print(
            printable(f"With no `page` and `box`, a plot under a cover cannot be seen: {', '.join(unboxed)}.")
        )
    return 1 if failed else 0


def faults(task: Task) -> list[str]:
    data, info = (task.folder / "paper.pdf").read_bytes(), task.info
    try:
        gold = _likeness(fit((task.folder / "gold.png").read_bytes()))
    except NotAnImage as problem:
        return [f"gold.png cannot be read: {problem}"]
    found = [] if gold.any() else ["gold.png is blank"]
    with open_pdf(data) as document:
        if info.page and info.page > document.page_count:
            return [*found, f"`page` is {info.page}, and the paper has {count(document.page_count, 'page')}"]
        box = Box(*info.box) if info.box else None
        if (
            info.page
            and box
            and not (box.grown(-2).area and Box(*document[info.page - 1].rect).grown(1).holds(box))
        ):
            return [*found, "`box` is empty or lies off its page"]
        found += leaks(data, info.page, box, label=_LABEL) if info.page and box else stowaways(data)
        shown = list(_images(document))
        if not (info.page and box):
            figures = survey(data).figures
            shown += [
                (each.page, picture(document[each.page - 1], each.box, each.turn))
                for each in figures
                if each.box
            ]
    pages = sorted({page for page, image in shown if (_likeness(image) * gold).sum() > 0.95})
    return found + [f"page {page} still has the gold plot" for page in pages]


def _images(document: pymupdf.Document) -> Iterator[tuple[int, bytes]]:
    seen = set()
    for page in document:
        for xref, _, width, height, *_ in page.get_images():
            if xref not in seen and min(width, height) > 100:
                seen.add(xref)
                image = pymupdf.Pixmap(document, xref)
                if image.colorspace:
                    image = pymupdf.Pixmap(pymupdf.csGRAY, pymupdf.Pixmap(image, 0) if image.alpha else image)
                    yield page.number + 1, image.tobytes("pgm")


def _likeness(image: bytes) -> NDArray[np.float64]:
    """A unit vector of the picture's ink that size and margins do not change. Zero for a blank one."""
    grey = Image.open(io.BytesIO(image)).convert("L")
    small = grey.crop(grey.point(lambda tone: tone < 230).getbbox()).resize((48, 48), Image.Resampling.BOX)
    tones: NDArray[np.float64] = np.array(small, np.float64)
    tones -= tones.mean()
    return tones / max(float(np.linalg.norm(tones)), 1)
