"""One rubric for each task: the task's own, or one that a model writes without seeing the gold plot."""

import os
import sys
import threading
from collections import defaultdict
from pathlib import Path

import anyio

from engine import prompts
from engine.ask import Asker, Unanswered
from engine.config import needs_rubric, rubric_writer
from engine.site import Services
from engine.tables import read_text
from events.errors import BadInput, Stopped
from events.judging import MAIN
from events.settings import Settings
from events.task import RubricAdopted, TaskAdded
from projections.ledger import Ledger
from projections.trace import clip

_PYMUPDF = threading.Lock()  # it is not safe across threads


class Rubrics:
    """With `folder`, the tasks' own rubric.md files rule, and new rubrics are saved there."""

    def __init__(self, site: Services, ledger: Ledger, judge: str = MAIN, folder: Path | None = None) -> None:
        self._site = site
        self._ledger = ledger
        self._judge = judge
        self._folder = folder
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    async def guide(self, task: TaskAdded, settings: Settings) -> str:
        """What the judge is told to score by."""
        if not needs_rubric(settings.judge):
            return prompts.render("baseline.md")
        path = self._path(task)
        async with self._locks[task.task_id]:
            logged = self._ledger.rubrics.get((self._judge, task.task_id))
            text = _saved(path) or logged or _save(path, await self._write(task, settings))
            if text != logged:
                adopted = RubricAdopted(task_id=task.task_id, judge=self._judge, text=text)
                self._ledger.apply(adopted)
                await self._site.log.append(adopted)
            return text

    def _path(self, task: TaskAdded) -> Path | None:
        if self._folder is None:
            return None
        return (
            self._folder if (self._folder / "task.toml").exists() else self._folder / task.task_id
        ) / "rubric.md"

    async def _write(self, task: TaskAdded, settings: Settings) -> str:
        writer, log = rubric_writer(settings), self._site.log
        paper = await anyio.to_thread.run_sync(paper_text, log.blobs.path(task.paper), task.task_id)
        room = max(writer.context_tokens - writer.turn_tokens, writer.context_tokens // 2)
        prompt = prompts.render("rubric.md", caption=task.caption, paper=clip(paper, room * 3 // 2))
        try:
            return await Asker(log, self._site.models, writer, "rubric").ask(prompt, str)
        except Unanswered as error:
            raise Stopped(
                f"{writer.model} wrote no rubric for {task.task_id} ({error}). "
                "Give the task a rubric.md, or name another model in [rubric]."
            ) from None


def paper_text(path: Path, task_id: str) -> str:
    import pymupdf

    try:
        with _PYMUPDF, pymupdf.open(path, filetype="pdf") as paper:
            return "\n".join(page.get_text() for page in paper)
    except (RuntimeError, ValueError) as error:
        raise BadInput(f"The paper.pdf of task {task_id} cannot be read ({error}). Replace it.") from None


def _saved(path: Path | None) -> str:
    return read_text(path).strip() if path and path.exists() else ""


def _save(path: Path | None, text: str) -> str:
    """Where two runs write a task's rubric at once, the first stands and both use it."""
    if path is None or (theirs := _saved(path)):
        return theirs if path else text
    draft = path.with_name(f".rubric-{os.getpid()}")
    try:
        draft.write_text(f"{text}\n", "utf-8")
        draft.replace(path)
    except OSError as error:
        print(f"{path} cannot be written ({error.strerror}), so only this run's log has it.", file=sys.stderr)
    return text
