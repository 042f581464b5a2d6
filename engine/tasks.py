"""Task folders: reading them, checking them and choosing among them."""

import fnmatch
import hashlib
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


def task_folders(folder: Path) -> list[Path]:
    """The folders that hold any of a task's files. Others, such as the collection's own log, are no tasks."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Point `tasks` at a folder of task folders.")
    if (folder / "task.toml").is_file():
        return [folder]
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__MACOSX")))
    return [path for path in visible if any((path / name).exists() for name in FILES)]


def read_info(folder: Path) -> TaskInfo:
    info = convert(read_toml(folder / "task.toml"), TaskInfo, folder / "task.toml")
    return replace(info, split=info.split.strip().lower())


def read_task(folder: Path) -> Task:
    for name in FILES:
        if not (folder / name).is_file():
            raise BadInput(f"{folder / name} is missing. A task needs {', '.join(FILES)}.")
    for name, mark, kind in (("paper.pdf", b"%PDF-", "PDF"), ("gold.png", b"\x89PNG\r\n", "PNG")):
        with (folder / name).open("rb") as file:
            if mark not in file.read(1024):
                raise BadInput(f"{folder / name} is not a {kind} file. Save it as one.")
    if not (caption := read_text(folder / "caption.md").strip()):
        raise BadInput(f"{folder / 'caption.md'} is empty. Put the figure's caption in it.")
    rubric = read_text(folder / "rubric.md").strip() if (folder / "rubric.md").exists() else ""
    return Task(folder, read_info(folder), caption, rubric or None)


def read_tasks(folder: Path) -> list[Task]:
    """Every task that is not rejected."""
    tasks = [task for task in map(read_task, task_folders(folder)) if not task.info.rejected]
    first: dict[str, Task] = {}
    for task in tasks:
        if (other := first.setdefault(task.info.paper, task)).info.split != task.info.split:
            raise BadInput(
                f"{task.folder / 'task.toml'} has the split {task.info.split}, and {other.id}, "
                f"of the same paper, has {other.info.split}. Give a paper's tasks one split."
            )
    if not tasks:
        raise BadInput(f"{folder} holds no task. Make some with `replica tasks make`.")
    return tasks


def select(tasks: list[Task], settings: Settings) -> list[Task]:
    split = (settings.split or ("train" if settings.train else "")).lower()
    if not (chosen := [task for task in tasks if split in ("", task.info.split)]):
        splits = ", ".join(sorted({task.info.split for task in tasks}))
        raise BadInput(f"No task in {settings.tasks} has the `split` {split}. Its splits are: {splits}.")
    wanted: set[str] = set()
    for pattern in settings.only:
        if not (
            found := {task.id for task in chosen if task.id == pattern or fnmatch.fnmatch(task.id, pattern)}
        ):
            raise BadInput(
                f"`only` has {pattern!r}, which matches no task. One that it could name: {chosen[0].id}."
            )
        wanted |= found
    return [task for task in chosen if task.id in wanted or not settings.only][: settings.limit]


def held_out(tasks: list[Task], settings: Settings) -> list[Task]:
    """The tasks on which a training run evaluates."""
    if not (settings.train and settings.train.eval_every):
        return []
    if not (tests := [task for task in tasks if task.info.split == "test"]):
        raise BadInput(f"`train.eval_every` needs tasks of the test split, and {settings.tasks} has none.")
    return tests
