"""`tasks make`: papers to tasks."""

import contextlib
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import anyio.to_thread

from engine.ask import Asker, Unanswered
from engine.launch import launch
from engine.models.pool import check_key
from engine.tasks import read_info
from events.errors import BadInput
from events.log.seam import Log
from events.settings import ModelSettings
from events.task import TaskInfo
from events.taskgen import FigureLeftOut, PaperFinished, PaperRead, PaperSkipped, TaskMade
from projections.terminal import printable
from taskgen.collection import count, for_each, open_asker, open_collection, write_task
from taskgen.layout import Figure, survey
from taskgen.pdf import MAX_BYTES, Unfinished, Unusable
from taskgen.redact import take_figure
from taskgen.table import Facts, key, read_table, unused_rows
from taskgen.vision import Reader
from taskgen.worker import Workers


def make_tasks(sources: list[Path], out: Path, model: ModelSettings | None, papers: Path | None) -> int:
    files = [file for file in _files(sources, out) if not papers or file.resolve() != papers.resolve()]
    if not files:
        raise BadInput(
            f"There are no papers in {', '.join(map(str, sources))}. Name PDFs, or folders of them."
        )
    table = read_table(papers) if papers else {}
    if model:
        check_key(model)
    return launch(lambda: _make(files, out, model, papers, table))


def _files(sources: Sequence[Path], out: Path) -> Iterator[Path]:
    seen = set()
    for source in sources:
        if not source.exists():
            raise BadInput(f"{source} does not exist. Name PDFs, or folders of them.")
        if source.resolve() == out.resolve():
            raise BadInput(f"{out} holds the papers. Give --out another folder.")
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            hidden = any(part.startswith((".", "__MACOSX")) for part in file.relative_to(source).parts)
            ours = file != source and (
                file.resolve().is_relative_to(out.resolve()) or file.with_name("task.toml").exists()
            )
            if not (file.is_dir() or hidden or ours or file.resolve() in seen):
                seen.add(file.resolve())
                yield file


def _name(file: Path) -> str:
    return printable(file.stem.encode(errors="replace").decode())


async def _make(
    files: list[Path], out: Path, model: ModelSettings | None, papers: Path | None, table: dict[str, Facts]
) -> int:
    async with contextlib.AsyncExitStack() as stack:
        log = await stack.enter_async_context(open_collection(out))
        asker = await stack.enter_async_context(open_asker(log, model, "tasks")) if model else None
        job = _Job(out, log, asker, model.model if model else None, table)
        await job.recall()
        given = {key(_name(file)) for file in files}
        unused = unused_rows(papers, table, given, job.names) if papers else []
        new = [file for file in files if await job.claim(file)]
        await for_each(new, job.make, max(job.workers.count, 8 if model else 1), "paper")
    print(printable(job.summary(unused)))
    return 0 if job.read or job.earlier else 1


class _Job:
    def __init__(
        self, out: Path, log: Log, asker: Asker | None, model: str | None, table: Mapping[str, Facts]
    ) -> None:
        self._out, self._log, self._asker, self._model, self._table = out, log, asker, model, table
        self.workers = Workers()
        self.names: dict[str, str] = {}  # the digest of each paper, by its key
        self.read: list[str] = []
        self.earlier: list[str] = []
        self._owners: dict[str, str] = {}  # the paper of each digest
        self._finished: set[str] = set()
        self._ever_made: set[str] = set()
        self._splits: dict[str, str] = {}
        self._made: list[str] = []
        self._bare: list[str] = []
        self._skipped: list[str] = []
        self._left_out: list[FigureLeftOut] = []

    async def recall(self) -> None:
        made = await self._log.events(TaskMade)
        self._ever_made = {task.task_id for task in made}
        self._finished = {paper.pdf for paper in await self._log.events(PaperFinished)}
        fruitful = {task.info.paper for task in made}
        for paper in {paper.pdf: paper for paper in await self._log.events(PaperRead)}.values():
            self.names[key(paper.paper)], self._owners[paper.pdf] = paper.pdf, paper.paper
            if self._model and not paper.model and paper.paper not in fruitful:
                self._finished.discard(paper.pdf)  # a model may find what the layout did not
        for file in self._out.glob("[!.]*/task.toml"):
            with contextlib.suppress(BadInput):  # `tasks check` reports it
                info = read_info(file.parent)
                self._splits[key(info.paper)] = info.split

    async def claim(self, file: Path) -> bool:
        """Whether the file is a paper that still needs work."""
        name = _name(file)
        try:
            digest = hashlib.sha256(await anyio.to_thread.run_sync(_contents, file)).hexdigest()
            if key(owner := self._owners.get(digest, name)) != key(name):
                raise Unusable(f"it is the same file as {owner}")
            if self.names.setdefault(key(name), digest) != digest:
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
        await self._log.append(PaperSkipped(paper=_name(file), reason=reason))

    async def make(self, file: Path) -> None:
        name = _name(file)
        try:
            data = await anyio.to_thread.run_sync(_contents, file)
            found = await self.workers.run(survey, data)
            reader = self._asker and Reader(self._asker, self._log, self.workers, name, data)
            if reader:
                found = await reader.scan(found)
            elif found.is_scan:
                raise Unusable("it is a scan with no text; use a vision model, with --model")
        except (Unusable, Unanswered) as problem:
            await self._skip(
                file,
                f"the model gave no answer ({problem})" if isinstance(problem, Unanswered) else str(problem),
            )
            return
        digest = await self._log.put(data)
        await self._log.append(PaperRead(paper=name, pdf=digest, model=self._model))
        facts = self._table.get(key(name), Facts())
        split = self._splits.get(key(name)) or facts.split or "train"
        finished = True
        for figure in found.figures:
            task_id = re.sub(
                r"[^\w.-]+", "-", f"{name.encode()[:180].decode(errors='ignore')}-fig{figure.label}"
            ).lstrip(".-")
            try:
                if figure.left_out:
                    raise Unusable(figure.left_out)
                if (self._out / task_id).exists() or task_id in self._ever_made:
                    self._must_be_of(name, task_id)
                    continue
                figure, paper, gold = await (reader.box(figure) if reader else self._take(data, figure))
                self._must_be_of(name, task_id)
            except Unusable as problem:
                finished &= not isinstance(problem, Unfinished)
                self._left_out.append(
                    event := FigureLeftOut(
                        paper=name, figure=figure.label, page=figure.page, reason=str(problem)
                    )
                )
                await self._log.append(event)
                continue
            info = TaskInfo(
                paper=name, title=found.title, figure=figure.label, page=figure.page, box=figure.box,
                year=facts.year or found.year, topic=facts.topic, split=split,
            )  # fmt: skip
            write_task(self._out / task_id, info, figure.caption, paper, gold)
            await self._log.append(
                TaskMade(task_id=task_id, info=info, caption=figure.caption, turn=figure.turn)
            )
            self._made.append(task_id)
        if finished:
            await self._log.append(PaperFinished(paper=name, pdf=digest))
        self.read.append(name)
        self._bare += [] if found.figures else [name]

    def _must_be_of(self, paper: str, task_id: str) -> None:
        with contextlib.suppress(BadInput):
            if (other := read_info(self._out / task_id).paper) != paper:
                raise Unusable(f"{task_id} is a task of {other} already")

    async def _take(self, data: bytes, figure: Figure) -> tuple[Figure, bytes, bytes]:
        assert figure.box
        return figure, *await self.workers.run(take_figure, data, figure.page, figure.box, figure.turn)

    def summary(self, unused_rows: Sequence[str]) -> str:
        lines = [
            f"Made {count(len(self._made), 'task')} from {count(len(self.read), 'paper')} in {self._out}."
        ]
        if self.earlier:
            lines.append(f"Left as they were: {count(len(self.earlier), 'paper')} from earlier.")
        for name, split in sorted(self._splits.items()):
            if (wanted := self._table.get(name, Facts()).split) and wanted != split:
                lines.append(
                    f"{name} stays in `{split}`, not `{wanted}`: to move it, edit its tasks' task.toml."
                )
        if unused_rows:
            lines.append(f"Rows of the table that name no paper: {', '.join(unused_rows)}.")
        if self._skipped:
            lines += [f"Skipped {count(len(self._skipped), 'file')}:", *sorted(self._skipped)]
        left = [
            f"  {each.paper}, figure {each.figure} (page {each.page}): {each.reason}."
            for each in self._left_out
        ]
        left += [f"  {name}: no figure with a caption was found." for name in self._bare]
        if left:
            lines += ["Left out:", *sorted(left)]
        if self._made:
            lines.append(f"Next: replica tasks review {self._out}")
        return "\n".join(lines)


def _contents(file: Path) -> bytes:
    try:
        if file.exists() and not file.is_file():
            raise Unusable("it is not a PDF")
        with file.open("rb") as opened:
            if b"%PDF-" not in opened.read(1024):
                raise Unusable("it is not a PDF")
        if file.stat().st_size > MAX_BYTES:
            raise Unusable(f"it is oversized: the limit is {MAX_BYTES >> 20} MiB")
        return file.read_bytes()
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror})") from None
