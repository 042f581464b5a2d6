"""`tasks make`: papers to tasks."""

import contextlib
import hashlib
import re
from pathlib import Path

import anyio.to_thread
from msgspec.structs import replace

from engine.ask import Asker
from engine.launch import launch
from engine.models.keys import check_key
from engine.tasks import paper_key, read_info
from events.errors import BadInput
from events.log.seam import Log
from events.settings import ModelSettings
from events.task import TaskInfo
from events.taskgen import FigureLeftOut, PaperFinished, PaperRead, PaperSkipped, TaskMade
from projections.terminal import printable
from taskgen.amend import amend
from taskgen.collection import open_asker, open_collection, write_task
from taskgen.layout import Figure, survey
from taskgen.pdf import Unfinished, Unusable
from taskgen.progress import count, for_each, listed
from taskgen.redact import take_figure
from taskgen.sources import contents, name_of, paper_files
from taskgen.table import Table, read_table, unused_rows
from taskgen.vision import Reader
from taskgen.worker import Workers


def make_tasks(sources: list[Path], out: Path, model: ModelSettings | None, papers: Path | None) -> int:
    files = [file for file in paper_files(sources, out) if not papers or file.resolve() != papers.resolve()]
    if not files:
        raise BadInput(
            f"There are no papers in {', '.join(map(str, sources))}. Name PDFs, or folders of them."
        )
    table = read_table(papers) if papers else {}
    if model:
        check_key(model)

    async def make_all() -> int:
        async with contextlib.AsyncExitStack() as stack:
            log = await stack.enter_async_context(open_collection(out))
            asker = await stack.enter_async_context(open_asker(log, model, "tasks")) if model else None
            job = _Job(out, log, asker, model.model if model else None, table)
            await job.recall()
            await job.apply_table(papers, {paper_key(name_of(file)) for file in files})
            new = [file for file in files if await job.claim(file)]
            await for_each(new, job.make, max(job.workers.count, 8 if model else 1), "paper")
        print(printable(job.summary()))
        return 0 if job.read or job.earlier else 1

    return launch(make_all)


class _Job:
    def __init__(self, out: Path, log: Log, asker: Asker | None, model: str | None, table: Table) -> None:
        self._out, self._log, self._asker, self._model, self._table = out, log, asker, model, table
        self.workers = Workers()
        self.read: list[str] = []
        self.earlier: list[str] = []
        self._digests: dict[str, str] = {}  # of each paper, by its key
        self._owners: dict[str, str] = {}  # the paper of each digest
        self._finished: set[str] = set()
        self._ever_made: set[tuple[str, str | None]] = set()  # each paper's key and figure
        self._splits: dict[str, str] = {}  # of each paper that has tasks, by its key
        self._made = 0
        self._notes: list[str] = []
        self._skipped: list[str] = []
        self._left_out: list[str] = []

    async def recall(self) -> None:
        made = await self._log.events(TaskMade)
        self._ever_made = {(paper_key(task.info.paper), task.info.figure) for task in made}
        self._finished = {paper.pdf for paper in await self._log.events(PaperFinished)}
        fruitful = {task.info.paper for task in made}
        for paper in {paper.pdf: paper for paper in await self._log.events(PaperRead)}.values():
            self._digests[paper_key(paper.paper)], self._owners[paper.pdf] = paper.pdf, paper.paper
            if self._model and not paper.model and paper.paper not in fruitful:
                self._finished.discard(paper.pdf)  # a model may find what the layout did not

    async def apply_table(self, path: Path | None, given: set[str]) -> None:
        """To the tasks that are there already."""
        tasks = {}
        for file in self._out.glob("[!.]*/task.toml"):
            with contextlib.suppress(BadInput):  # `tasks check` reports it
                tasks[file.parent.name] = read_info(file.parent)
        if path:
            known = {*self._digests, *(paper_key(info.paper) for info in tasks.values())}
            if unused := unused_rows(path, self._table, given, known):
                self._notes.append(f"Rows of the table that name no paper: {', '.join(unused)}.")
            self._notes += await amend(self._log, self._out, tasks, self._table)
        self._splits = {paper_key(info.paper): info.split for info in tasks.values()}

    async def claim(self, file: Path) -> bool:
        """Whether the file is a paper that still needs work."""
        name = name_of(file)
        try:
            digest = hashlib.sha256(await anyio.to_thread.run_sync(contents, file)).hexdigest()
            if paper_key(owner := self._owners.get(digest, name)) != paper_key(name):
                raise Unusable(f"it is the same file as {owner}")
            if self._digests.setdefault(paper_key(name), digest) != digest:
                raise Unusable("another paper in this collection has its name; rename it")
        except Unusable as problem:
            await self._skip(file, str(problem))
            return False
        if digest in self._finished:
            self.earlier.append(name)
            return False
        self._owners[digest] = name
        self._finished.add(digest)
        return True

    async def _skip(self, file: Path, reason: str) -> None:
        self._skipped.append(f"  {str(file).encode(errors='replace').decode()}: {reason}.")
        await self._log.append(PaperSkipped(paper=name_of(file), reason=reason))

    async def make(self, file: Path) -> None:
        name = name_of(file)
        key = paper_key(name)
        try:
            data = await anyio.to_thread.run_sync(contents, file)
            found = await self.workers.run(survey, data)
            reader = Reader(self._asker, self._log, self.workers, name, data) if self._asker else None
            if reader:
                found = await reader.scan(found)
            elif found.is_scan:
                raise Unusable("it is a scan with no text; use a vision model, with --model")
        except Unusable as problem:
            await self._skip(file, str(problem))
            return
        digest = await self._log.put(data)
        await self._log.append(PaperRead(paper=name, pdf=digest, model=self._model))
        about = TaskInfo(paper=name, title=found.title, year=found.year)
        about = replace(about, **self._table.get(key, {}))
        about = replace(about, split=self._splits.get(key, about.split))
        problems = []

        async def take(figure: Figure) -> None:
            try:
                if figure.left_out:
                    raise Unusable(figure.left_out)
                if (key, figure.label) not in self._ever_made:
                    await self._make_task(about, data, figure, reader)
            except Unusable as problem:
                problems.append(type(problem))
                self._left_out.append(f"  {name}, figure {figure.label} (page {figure.page}): {problem}.")
                await self._log.append(
                    FigureLeftOut(paper=name, figure=figure.label, page=figure.page, reason=str(problem))
                )

        await for_each(found.figures, take, 1 if reader else self.workers.count)
        if Unfinished not in problems:
            await self._log.append(PaperFinished(paper=name, pdf=digest))
        self.read.append(name)
        if not found.figures:
            self._left_out.append(f"  {name}: no figure with a caption was found.")

    async def _make_task(self, about: TaskInfo, data: bytes, figure: Figure, reader: Reader | None) -> None:
        stem = about.paper.encode()[:180].decode(errors="ignore")
        folder = self._out / re.sub(r"[^\w.-]+", "-", f"{stem}-fig{figure.label}").lstrip(".-")
        if _is_there(folder, about.paper):
            return
        if reader:
            figure, paper, gold = await reader.box(figure)
        else:
            assert figure.box
            paper, gold = await self.workers.run(take_figure, data, figure.page, figure.box, figure.turn)
        if _is_there(folder, about.paper):  # a paper with a like name may have taken it meanwhile
            return
        info = replace(about, figure=figure.label, page=figure.page, box=figure.box)
        write_task(folder, info, figure.caption, paper, gold)
        await self._log.append(
            TaskMade(task_id=folder.name, info=info, caption=figure.caption, turn=figure.turn)
        )
        self._made += 1

    def summary(self) -> str:
        lines = [f"Made {count(self._made, 'task')} from {count(len(self.read), 'paper')} in {self._out}."]
        if self.earlier:
            lines.append(f"Read earlier, and not again: {count(len(self.earlier), 'paper')}.")
        lines += self._notes
        lines += listed(f"Skipped {count(len(self._skipped), 'file')}:", self._skipped)
        lines += listed("Left out:", self._left_out)
        if self._made:
            lines.append(f"Next: replica tasks review {self._out}")
        return "\n".join(lines)


def _is_there(folder: Path, paper: str) -> bool:
    """Raises `Unusable` if the folder is another paper's task."""
    with contextlib.suppress(BadInput):
        if paper_key(other := read_info(folder).paper) != paper_key(paper):
            raise Unusable(f"{folder.name} is a task of {other} already")
    return folder.exists()
