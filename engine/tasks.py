"""Task folders: reading them, checking them and choosing among them."""

import fnmatch
import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from engine.tables import convert, read_text, read_toml
from events.errors import BadInput
from events.settings import Settings
from events.task import TaskAdded, TaskInfo

FILES = ("task.toml", "caption.md", "paper.pdf", "gold.png")


class Task(msgspec.Struct, frozen=True):
    folder: Path
    info: TaskInfo
    caption: str
    rubric: str | None

    @property
    def id(self) -> str:
        return self.folder.name

    def as_event(self, version: int) -> TaskAdded:
        def digest(name: str) -> str:
            with (self.folder / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        return TaskAdded(
            task_id=self.id,
            version=version,
            info=self.info,
            caption=self.caption,
            paper=digest("paper.pdf"),
            gold=digest("gold.png"),
        )


def tidy(name: str) -> str:
    """With composed accents and plain, single spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def paper_key(paper: str) -> str:
    """A paper's name, however it was typed."""
    return tidy(paper).casefold().removesuffix(".pdf")


def split_key(split: str) -> str:
    """A split's name, however it was typed."""
    return tidy(unicodedata.normalize("NFKC", split)).lower()


def _saved_as(folder: Path, name: str) -> Path | None:
    """The file of this name, or else one that differs by letter case or by the .txt that editors add."""
    if (folder / name).is_file():
        return folder / name
    alike = (path for path in folder.iterdir() if path.name.lower() in (name, f"{name}.txt"))
    return min(filter(Path.is_file, alike), default=None)


def task_folders(folder: Path) -> list[Path]:
    """The folders that hold any of a task's files. Others, such as the collection's own log, are no tasks."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Point `tasks` at a folder of task folders.")
    if (folder / "task.toml").is_file():
        return [folder]
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__MACOSX")))
    if not (found := [path for path in visible if any((path / name).exists() for name in FILES)]):
        raise BadInput(f"{folder} holds no task. Make some with `replica tasks make`.")
    return found


def read_info(folder: Path) -> TaskInfo:
    path = folder / "task.toml"
    info = convert(read_toml(path), TaskInfo, path)
    topic = tidy(info.topic or "") or None
    return replace(info, paper=tidy(info.paper), topic=topic, split=split_key(info.split) or "train")


def read_task(folder: Path) -> Task:
    for name in FILES:
        if not (saved := _saved_as(folder, name)):
            raise BadInput(f"{folder / name} is missing. A task needs {', '.join(FILES)}.")
        if saved.name != name:
            raise BadInput(f"{saved} would not be read. Name it {name}.")
    for name, mark, kind in (("paper.pdf", b"%PDF-", "PDF"), ("gold.png", b"\x89PNG\r\n", "PNG")):
        with (folder / name).open("rb") as file:
            if mark not in file.read(1024):
                raise BadInput(f"{folder / name} is not a {kind} file. Save it as one.")
    if not (caption := read_text(folder / "caption.md").strip()):
        raise BadInput(f"{folder / 'caption.md'} is empty. Put the figure's caption in it.")
    rubric = read_text(saved).strip() if (saved := _saved_as(folder, "rubric.md")) else ""
    return Task(folder, read_info(folder), caption, rubric or None)


def split_clashes(tasks: Sequence[Task]) -> Iterator[tuple[Task, str]]:
    """Each task whose paper has another split too, and a clause that says so."""
    papers: dict[str, dict[str, str]] = defaultdict(dict)
    for task in tasks:
        papers[paper_key(task.info.paper)].setdefault(task.info.split, task.id)
    for task in tasks:
        for split, other in papers[paper_key(task.info.paper)].items():
            if split != task.info.split:
                yield task, f"its split is {task.info.split}, and {other}, of the same paper, has {split}"


def read_tasks(folder: Path) -> list[Task]:
    """Every task that is not rejected."""
    if not (tasks := [task for task in map(read_task, task_folders(folder)) if not task.info.rejected]):
        raise BadInput(f"Every task in {folder} is rejected. Accept some with `replica tasks review`.")
    for task, clash in split_clashes(tasks):
        raise BadInput(f"{task.folder / 'task.toml'}: {clash}. Give a paper's tasks one split.")
    return tasks


def select(tasks: list[Task], settings: Settings) -> list[Task]:
    split = split_key(settings.split or ("train" if settings.train else ""))
    if not (chosen := [task for task in tasks if split in ("", task.info.split)]):
        splits = ", ".join(sorted({task.info.split for task in tasks}))
        raise BadInput(f"No task in {settings.tasks} has the `split` {split}. Its splits are: {splits}.")
    ids = {tidy(task.id) for task in chosen}
    wanted: set[str] = set()
    for pattern in map(tidy, settings.only):
        if not (found := [pattern] if pattern in ids else fnmatch.filter(ids, pattern)):
            raise BadInput(
                f"`only` has {pattern!r}, which matches no task. One that it could name: {chosen[0].id}."
            )
        wanted.update(found)
    return [task for task in chosen if tidy(task.id) in wanted or not settings.only][: settings.limit]


def held_out(tasks: list[Task], settings: Settings) -> list[Task]:
    """The tasks on which a training run evaluates."""
    if not (settings.train and settings.train.eval_every):
        return []
    if not (tests := [task for task in tasks if task.info.split == "test"]):
        raise BadInput(f"`train.eval_every` needs tasks of the test split, and {settings.tasks} has none.")
    return tests
