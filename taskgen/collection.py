"""A folder of task folders, with the log of how they were made."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import tomlkit

from engine.ask import Asker, Unanswered
from engine.models.pool import open_models
from engine.tables import read_text
from events.errors import Stopped
from events.log.seam import Log, open_log
from events.settings import ModelSettings
from events.task import TaskInfo
from projections.views import VIEWS
from taskgen.pdf import Unfinished

T = TypeVar("T")


def open_collection(folder: Path) -> contextlib.AbstractAsyncContextManager[Log]:
    return open_log(folder, VIEWS)


class _Asker(Asker):
    """No answer costs one figure or task, not the job."""

    async def ask(self, prompt: str, shape: type[T], images: Sequence[bytes] = ()) -> T:
        try:
            return await super().ask(prompt, shape, images)
        except Unanswered as problem:
            raise Unfinished(f"the model gave no answer ({problem})") from None


@contextlib.asynccontextmanager
async def open_asker(log: Log, model: ModelSettings, role: str) -> AsyncIterator[Asker]:
    with tempfile.TemporaryDirectory() as work:
        async with open_models([model], log.blobs, Path(work)) as models:
            yield _Asker(log, models, model, role)


def write_task(folder: Path, info: TaskInfo, caption: str, paper: bytes, gold: bytes) -> None:
    """Make a task's folder, whole or not at all."""
    fields = tomlkit.dumps(msgspec.to_builtins(info) | {"split": info.split})
    files = {
        "paper.pdf": paper,
        "gold.png": gold,
        "caption.md": f"{caption}\n".encode(),
        "task.toml": fields.encode(),
    }
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir()
        for name, data in files.items():
            replace_file(partial / name, data)
        partial.rename(folder)
    except OSError as error:
        raise Stopped(
            f"{folder} cannot be written: {error.strerror}. Mend that and run again to go on."
        ) from None


def replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def edit_info(folder: Path, values: Mapping[str, object]) -> None:
    """Change keys of a task.toml, and keep a person's comments and order."""
    document = tomlkit.parse(read_text(folder / "task.toml"))
    document.update(values)
    replace_file(folder / "task.toml", tomlkit.dumps(document).encode())
