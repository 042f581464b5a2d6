"""What a reviewer can see of a task and do to it. Each change is made in its files and logged."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from anyio.from_thread import BlockingPortal, start_blocking_portal

from engine.tasks import Task, paper_key, read_task, task_folders
from events.errors import BadInput
from events.log.writer import Writer, open_writer
from events.taskgen import PaperRead, TaskMade, TaskReviewed
from projections.views import VIEWS
from projections.web.routes import NotFound
from taskgen.box import Box
from taskgen.collection import edit_info, replace_file
from taskgen.pdf import Unusable, open_pdf, picture
from taskgen.redact import take_figure
from taskgen.worker import Workers


class Desk:
    def __init__(self, folders: Sequence[Path], log: Writer, portal: BlockingPortal) -> None:
        self._folders = {folder.name: folder for folder in folders}
        self._log, self._portal = log, portal
        self._workers = portal.call(Workers)
        self._changing = threading.Lock()
        self._originals = {paper_key(event.paper): event.pdf for event in log.events(PaperRead)}
        self._turns = {event.task_id: event.turn for event in log.events(TaskMade)}
        decisions = {event.task_id: event.decision for event in log.events(TaskReviewed) if event.decision}
        self._accepted = {task_id for task_id, decision in decisions.items() if decision == "accepted"}
        self.states: dict[str, str] = {}  # by task id: accepted, rejected, waiting or broken
        for task_id in self._folders:
            with contextlib.suppress(BadInput):
                self.task(task_id)

    def task(self, task_id: str) -> Task:
        """Read afresh, and its state with it, since a person may edit its files meanwhile."""
        if task_id not in self._folders:
            raise NotFound(f"There is no task {task_id}.")
        try:
            task = read_task(self._folders[task_id])
        except BadInput:
            self.states[task_id] = "broken"
            raise
        state = "accepted" if task_id in self._accepted else "waiting"
        self.states[task_id] = "rejected" if task.info.rejected else state
        return task

    def original(self, task: Task) -> Path | None:
        """The paper with its plot, for a task that `tasks make` made here."""
        if not task.info.page or task.info.imagined:
            return None
        digest = self._originals.get(paper_key(task.info.paper))
        return path if digest and (path := self._log.blobs.path(digest)).exists() else None

    def page(self, paper: Path, number: int) -> tuple[bytes, Box]:
        """A page's picture and size."""
        try:
            return self._portal.call(self._workers.run, _page, paper.read_bytes(), number)
        except Unusable as problem:
            raise BadInput(f"Page {number} of the paper cannot be shown: {problem}.") from None

    def decide(self, task: Task, decision: Literal["accepted", "rejected"]) -> None:
        with self._changing:
            if task.info.rejected != (decision == "rejected"):
                edit_info(task.folder, {"rejected": decision == "rejected"})
            self._log.append(TaskReviewed(task_id=task.id, decision=decision))
            (self._accepted.add if decision == "accepted" else self._accepted.discard)(task.id)
            self.states[task.id] = decision

    def fix_caption(self, task: Task, caption: str) -> None:
        if not (caption := caption.replace("\r\n", "\n").strip()):
            raise BadInput("A caption cannot be empty. Type one, or reject the task.")
        with self._changing:
            replace_file(task.folder / "caption.md", f"{caption}\n".encode())
            self._log.append(TaskReviewed(task_id=task.id, caption=caption))

    def move_box(self, task: Task, box: Box) -> None:
        """Redact the original again. The task stays as it was unless the check passes."""
        if not (original := self.original(task)) or not task.info.page:
            raise BadInput(
                "This collection does not have the task's original paper, so its box cannot be moved."
            )
        take = functools.partial(
            take_figure, original.read_bytes(), task.info.page, box, self._turns.get(task.id, 0)
        )
        with self._changing:
            try:
                paper, gold = self._portal.call(self._workers.run, take)
            except Unusable as problem:
                raise BadInput(f"The box was not moved: {problem}. Draw it round the whole figure.") from None
            replace_file(task.folder / "paper.pdf", paper)
            replace_file(task.folder / "gold.png", gold)
            edit_info(task.folder, {"box": list(box)})
            self._log.append(TaskReviewed(task_id=task.id, box=box))


def _page(paper: bytes, number: int) -> tuple[bytes, Box]:
    with open_pdf(paper) as document:
        if number > document.page_count:
            raise Unusable("there is no such page")
        size = Box(*document[number - 1].rect)
        return picture(document[number - 1], size, side=1400), size


@contextlib.contextmanager
def open_desk(folder: Path) -> Iterator[Desk]:
    folders = task_folders(folder)
    home = folders[0].resolve().parent if folders == [folder] else folder
    with open_writer(home, VIEWS) as log, start_blocking_portal() as portal:
        yield Desk(folders, log, portal)
